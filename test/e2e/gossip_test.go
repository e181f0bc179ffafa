package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"

	"github.com/google/renameio/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	gossipPort  = 7958
	kubeletPort = 10250
	keyFile     = "/var/lib/picket/gossip.key"
)

func init() {
	register(scenario{name: "gossip-blocked", shape: four, run: gossipBlocked, spoils: true})
}

// Gossip fails on every node, in three ways. Each time the API then stalls, which
// would fence any node that was left to live on writes.
func gossipBlocked(e *env) {
	e.untouched(e.writersOn(e.Nodes()...)...)
	e.noEvents("Fenced", "Revoked")
	stallAPI := func() {
		e.harmAgents(e.everywhere(lab.APIFault{Delay: grace + term}))
		e.hold(term + maxSilence)
		e.ClearAPIFaults()
	}

	e.Log("the port is firewalled")
	e.ok(e.BlockPort(gossipPort))
	e.awaitDisarmed("GossipLost", fmt.Sprintf("is port %d, UDP and TCP, open", gossipPort))
	stallAPI()
	e.healAndSettle()

	e.Log("the port is taken")
	e.setGossipPort(kubeletPort)
	e.awaitDisarmed("GossipUnavailable", "address already in use")
	stallAPI()
	e.setGossipPort(gossipPort)

	e.Log("every node has a key of its own")
	shared := newGossipKey()
	e.setGossipKeys(func() []byte { return shared })
	e.kubectl("patch", "daemonset/picket-agent", "--type=json", "--patch", `[
		{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--gossip-key-file=`+keyFile+`"},
		{"op": "add", "path": "/spec/updateStrategy/rollingUpdate/maxUnavailable", "value": "100%"}]`)
	e.kubectl("rollout", "status", "daemonset/picket-agent")
	e.settled()
	e.setGossipKeys(newGossipKey)
	e.awaitDisarmed("GossipLost", fmt.Sprintf("differs from that of %d other agents", len(e.Nodes())-1))
	stallAPI()
	e.setGossipKeys(func() []byte { return shared })
}

func (e *env) setGossipPort(port int) {
	e.Helper()
	configMaps := e.Client.CoreV1().ConfigMaps(product.Namespace)
	config, err := configMaps.Get(e.ctx, "picket", metav1.GetOptions{})
	e.ok(err)
	config.Data["config.yaml"] = fmt.Sprintf("profile: fast\ngossipPort: %d\n", port)
	_, err = configMaps.Update(e.ctx, config, metav1.UpdateOptions{})
	e.ok(err)
	// A kubelet refreshes a pod's files when the pod changes, and otherwise once a minute.
	e.kubectl("annotate", "pods", "--selector", product.Agents, "--overwrite", fmt.Sprintf("gossip-port=%d", port))
}

func (e *env) setGossipKeys(key func() []byte) {
	e.Helper()
	for _, n := range e.Nodes() {
		e.ok(renameio.WriteFile(n.Path(keyFile), key(), 0o600, renameio.WithTempDir(n.Path("/var/lib/picket"))))
	}
}

func newGossipKey() []byte {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	return base64.StdEncoding.AppendEncode(nil, key)
}
