package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(scenario{name: "etcd-restore", shape: three, run: etcdRestore, soak: true, spoils: true})
}

// etcd goes back to a copy of its folder, once without picket's step and once with it.
func etcdRestore(e *env) {
	server := e.Servers()[0]
	writers := e.writersOn(e.Nodes()...)
	e.untouched(writers...)
	e.unreleased(writers...)
	offline := func(script string, beforeAPI func()) {
		server.Stop(lab.APIServer)
		server.Stop(lab.Etcd)
		_, err := server.Run(e.ctx, "sh", "-ec", script)
		e.ok(err)
		e.ok(server.Start(lab.Etcd))
		beforeAPI()
		e.ok(server.Start(lab.APIServer))
		started := time.Now()
		e.ok(e.Restore(e.ctx))
		e.awaitRenewed(product.Namespace, started, e.Nodes()...)
	}
	const restore = "rm -r /var/lib/etcd; cp -a /var/lib/backup /var/lib/etcd"
	offline("cp -a /var/lib/etcd /var/lib/backup", func() {})

	offline(restore, func() {})
	e.comesToShow(e.asAdmin("doctor"), 1, `restore +failed +node-1, node-2 and node-3: its Lease has gone back`, `delete leases -l picket.dev/state`)
	e.kubectl("--namespace", product.Namespace, "delete", "leases", "-l", "picket.dev/state")
	e.comesToShow(e.asAdmin("doctor"), 0, `restore +ok`)

	// This is what etcdctl del --prefix sends.
	prefix := "/registry/leases/" + product.Namespace
	key := func(k string) string { return base64.StdEncoding.EncodeToString([]byte(k)) }
	offline(restore, func() {
		e.until("etcd to delete picket's Leases", func() error {
			request := fmt.Sprintf(`{"key": %q, "range_end": %q}`, key(prefix+"/"), key(prefix+"0"))
			answer, err := server.Run(e.ctx, "curl", "--silent", "--noproxy", "*", "--request", http.MethodPost, "--data", request, "http://127.0.0.1:2379/v3/kv/deleterange")
			if err == nil && !strings.Contains(answer, `"deleted":"3"`) {
				err = fmt.Errorf("it answers %s", answer)
			}
			return err
		})
	})
	e.settled()
	e.comesToShow(e.asAdmin("doctor"), 0, `restore +ok`)
}
