package lab

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/picket-dev/picket/test/lab/witness"
	"github.com/picket-dev/picket/test/programs"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config Config) (*Cluster, *Namespace) {
	t.Helper()
	if err := programs.NeedRoot(); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	began := time.Now()
	c, err := Start(t.Context(), config)
	ok(t, err)
	t.Logf("%+v was ready in %s", config, time.Since(began).Round(100*time.Millisecond))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Dump(t.Name()))
		}
		ok(t, c.Close())
		for _, dir := range c.site.cgroup.Dirs() {
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is left: %v", dir, err)
			}
		}
	})
	ns, err := c.NewNamespace(t.Context(), "test")
	ok(t, err)
	return c, ns
}

func TestCutAndPowerCycle(t *testing.T) {
	ctx := t.Context()
	c, ns := start(t, Config{Nodes: 2})
	a, b := c.Node("node-1"), c.Node("node-2")
	writer, err := ns.StartWriter(ctx, Writer{Name: "writer", On: a})
	ok(t, err)
	client, err := ns.StartClient(ctx, Client{Name: "client", On: b, Of: writer})
	ok(t, err)

	ok(t, c.Cut(a, b))
	cut := time.Now().Add(time.Second)
	_, err = writer.Await(ctx, "writes during the cut", func(r witness.Record) bool { return r.Time.After(cut.Add(time.Second)) })
	ok(t, err)
	log, err := client.Log()
	ok(t, err)
	if r, crossed := log.Since(cut).Last(); crossed {
		t.Errorf("the client got through the cut: %+v", r)
	}
	ok(t, c.HealAll())
	_, err = client.Await(ctx, "an answer after the heal", func(r witness.Record) bool { return r.Event == witness.Answer && r.Time.After(cut) })
	ok(t, err)

	ok(t, a.PowerOff())
	ok(t, c.Restore(ctx))
	_, err = client.Await(ctx, "an answer from the rebooted node", func(r witness.Record) bool {
		return r.Event == witness.Answer && r.Server != writer.First && r.Server.PodUID == writer.First.PodUID
	})
	ok(t, err)
	log, err = writer.Log()
	ok(t, err)
	ok(t, log.NoOverlap())
}
