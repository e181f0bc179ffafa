package e2e

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

func init() {
	register(
		scenario{name: "isolated", shape: three, run: isolated},
		scenario{name: "majority-lost", shape: three, run: majorityLost},
		scenario{name: "stubborn", shape: three, run: stubborn, soak: true},
		scenario{name: "api-outage", shape: three, run: apiOutage},
		scenario{name: "lease-lost", shape: five, run: leaseLost},
	)
}

// One node of three loses every link.
func isolated(e *env) {
	victim := e.node(1)
	w := e.writers(
		lab.Writer{Name: "deployment", On: victim},
		lab.Writer{Name: "statefulset", On: victim, Kind: lab.StatefulSet},
		lab.Writer{Name: "exempt", On: victim, Labels: mode("exempt")},
		lab.Writer{Name: "bare", On: victim, Kind: lab.BarePod},
		lab.Writer{Name: "bystander", On: e.node(3)},
	)
	deployment, statefulSet, exempt, bare, bystander := w[0], w[1], w[2], w[3], w[4]
	client := e.client(lab.Client{Name: "client", On: e.node(2), Of: deployment})
	e.untouched(exempt, bystander)
	e.unreleased(exempt, bare)
	e.expectEvents(victim, "Partitioned", "Fenced", "Revoked", "Resumed", "Readmitted")

	e.ok(e.Isolate(victim))
	e.awaitPartitioned(victim, "Isolated")
	// This pod prefers the victim, which Kubernetes still takes for Ready.
	latecomer, err := e.ns.StartWriter(e.ctx, lab.Writer{Name: "latecomer", Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = e.firstPod(exempt).Spec.Affinity
	}})
	e.ok(err)
	if latecomer.First.Node == victim.Name {
		e.Errorf("a new pod landed on %s", victim.Name)
	}
	e.ordered(statefulSet)
	e.awaitServedBy(client, e.ordered(deployment).FirstNew.By)

	e.awaitStopped(bare)
	e.until("the bare pod to be marked not ready", func() error {
		for _, c := range e.firstPod(bare).Status.Conditions {
			if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
				return fmt.Errorf("it is ready since %s", c.LastTransitionTime)
			}
		}
		return nil
	})

	// Left to itself the kubelet reconnects long after the agent, and meanwhile
	// still wants to run the released pods.
	e.ok(e.HealAll())
	e.finally(func() { e.awaitResumed(bare) })
}

// One node of five loses only the API. lease-lost-control is the same without picket.
func leaseLost(e *env) { loseAPI(e, e.node(1), lab.Writer{}, lab.Client{}) }

func loseAPI(e *env, victim *lab.Node, writerSpec lab.Writer, clientSpec lab.Client) {
	writerSpec.Name, writerSpec.On = "writer", victim
	w := e.writers(writerSpec, lab.Writer{Name: "bystander", On: e.node(4), IPv6: writerSpec.IPv6})
	writer, bystander := w[0], w[1]
	clientSpec.Name, clientSpec.On, clientSpec.Of = "client", e.node(5), writer
	client := e.client(clientSpec)
	// Only a reset of its socket can move this one.
	blocked := e.client(lab.Client{Name: "blocked", On: e.node(5), Of: writer, Blocked: true})
	unrelated := e.client(lab.Client{Name: "unrelated", On: e.node(5), Of: bystander})
	e.untouched(bystander)
	flows := e.flows(e.node(5), bystander)

	e.ok(e.Cut(victim, e.Node(lab.ControlPlane)))
	e.awaitPartitioned(victim, "LeaseLost")
	replacement := e.ordered(writer).FirstNew.By
	e.awaitServedBy(client, replacement)
	e.awaitServedBy(blocked, replacement)
	if !clientSpec.UDP && len(e.witness(client).Only(witness.Reset)) == 0 {
		e.Error("the client's connection was never reset")
	}
	e.finally(func() {
		if resets := e.witness(unrelated).Only(witness.Reset); len(resets) > 0 {
			e.Errorf("an unrelated connection was reset: %+v", resets[0])
		}
		if after := e.flows(e.node(5), bystander); after != flows {
			e.Errorf("the unrelated flow %q became %q", flows, after)
		}
	})
}

// One node loses its peers and keeps the API.
func majorityLost(e *env) {
	victim := e.node(2)
	writer := e.writer(lab.Writer{Name: "writer", On: victim, Kind: lab.StatefulSet})
	e.untouched(e.writersOn(e.others(victim)...)...)

	e.ok(e.Cut(victim, e.others(victim)...))
	e.ordered(writer)
	e.awaitPartitioned(victim, "MajorityLost")
	e.expectEvents(victim, "Fenced", "FenceVerified", "Revoked")
}

// The writers would outlast any polite request. One is killed at once, and its kubelet tries to restart it.
func stubborn(e *env) {
	victim := e.node(3)
	w := e.writers(
		lab.Writer{Name: "paused", On: victim, Kind: lab.StatefulSet, Stubborn: true},
		lab.Writer{Name: "killed", On: victim, Kind: lab.StatefulSet, Stubborn: true, Labels: mode("fence")},
	)

	e.ok(e.Isolate(victim))
	e.ordered(w[0])
	e.ordered(w[1])
	e.awaitRetries(victim, w[1], 2)
}

// Every apiserver is down, and then returns.
func apiOutage(e *env) {
	e.untouched(e.writersOn(e.Nodes()...)...)

	server := e.Node(lab.ControlPlane)
	server.Stop(lab.APIServer)
	e.hold(verdictTime + grace)
	e.ok(server.Start(lab.APIServer))
	e.ok(e.WaitReady(e.ctx))
	e.hold(time.Minute)
	e.noEvents("Fenced", "Partitioned")
}
