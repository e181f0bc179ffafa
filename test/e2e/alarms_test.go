package e2e

import (
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// kubeletWait is how long a node whose kubelet is silent must be the odd one out.
const kubeletWait = 50 * time.Second

func init() {
	register(
		scenario{name: "kubelet-dead", shape: three, run: kubeletDead, soak: true},
		scenario{name: "sick-api", shape: five, run: sickAPI, soak: true},
	)
}

// A kubelet restarts. Then all stay down. Then all but one return.
func kubeletDead(e *env) {
	victim := e.node(2)
	rest := e.others(victim)
	w := e.writersOn(append(rest, victim)...)
	writer := w[len(rest)]
	e.untouched(w[:len(rest)]...)

	e.Log("a kubelet restarts")
	began := time.Now()
	e.ok(victim.Restart(lab.Kubelet))
	e.awaitRenewed(corev1.NamespaceNodeLease, time.Now(), victim)

	e.Log("all kubelets stay down")
	for _, n := range e.Nodes() {
		n.Stop(lab.Kubelet)
	}
	e.awaitStatus("every kubelet silent", says("KubeletSilent", ""), e.Nodes()...)
	e.hold(kubeletWait + grace)
	e.untouchedSince(began, writer)

	e.Log("one kubelet stays down")
	for _, n := range rest {
		e.ok(n.Start(lab.Kubelet))
	}
	e.movedTo(writer, rest)
	e.awaitPartitioned(victim, "KubeletSilent")
}

// The API is sick in one way after another, and well for a moment in between.
func sickAPI(e *env) {
	all := e.Nodes()
	w := e.writersOn(all...)
	e.untouched(w...)
	began := time.Now()
	e.noEvents("Fenced", "Revoked")
	// A node that took itself for the odd one out would fence after grace.
	endure := func(what string, faults map[*lab.Node]lab.APIFault) {
		e.Log(what)
		e.harmAgents(faults)
		e.hold(grace + term)
		e.ClearAPIFaults()
		e.awaitRenewed(product.Namespace, time.Now(), all...)
		e.untouchedSince(began, w...)
	}

	endure("every request takes longer than a term", e.everywhere(lab.APIFault{Delay: term + time.Second}))
	endure("every request gets a 429", e.everywhere(lab.APIFault{Status: http.StatusTooManyRequests}))
	endure("every request gets a 503", e.everywhere(lab.APIFault{Status: http.StatusServiceUnavailable}))
	endure("every write loses its reply", e.everywhere(lab.APIFault{LoseReply: true}))
	endure("all credentials have expired", e.everywhere(lab.APIFault{Status: http.StatusUnauthorized}))

	// Each of these three keeps enough jurors that are well to be the odd one out.
	e.Log("one node's connections go silent")
	if e.BlackholeAPI(all[0]) == 0 {
		e.Fatalf("%s has no connection to silence", all[0].Name)
	}
	e.awaitRenewed(product.Namespace, time.Now(), all[0])
	endure("one node gets a 429, and one loses its replies", map[*lab.Node]lab.APIFault{
		all[1]: {Status: http.StatusTooManyRequests},
		all[2]: {LoseReply: true},
	})
}
