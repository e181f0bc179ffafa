package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "majority-cut", shape: overlay, run: majorityCut, soak: true, spoils: true, timeout: 8 * time.Minute},
		scenario{name: "tolerant-pod", shape: five, run: tolerantPod},
	)
}

func (e *env) awaitMarkedSole(w *lab.Workload, want corev1.ConditionStatus) {
	e.Helper()
	e.until(w.Name+" to be marked as sole: "+string(want), func() error {
		if conditions := e.firstPod(w).Status.Conditions; !slices.ContainsFunc(conditions, func(c corev1.PodCondition) bool {
			return c.Type == "picket.dev/Sole" && c.Status == want
		}) {
			return fmt.Errorf("its conditions are %v", conditions)
		}
		return nil
	})
}

func (e *env) awaitEvicted(w *lab.Workload) {
	e.Helper()
	e.until(w.Name+" to be evicted", func() error {
		if e.firstPod(w) != nil {
			return errors.New("its pod is not being deleted")
		}
		return nil
	})
}

// Two nodes of three lose a control plane that lives on. They keep each other's permits, and
// Kubernetes comes to evict their pods. The first time that ends with the heal. The second time
// both lose power: an operator releases one, and removes picket before the other is back.
func majorityCut(e *env) {
	near, first, second := e.node(1), e.node(2), e.node(3)
	const toleration = 5 * time.Second
	w := e.writers(
		lab.Writer{Name: "released", On: first, Toleration: toleration},
		lab.Writer{Name: "last", On: second, Toleration: toleration},
		lab.Writer{Name: "several", On: second, Toleration: toleration},
		lab.Writer{Name: "tainted", On: near},
	)
	released, last, several, tainted := w[0], w[1], w[2], w[3]
	for _, writer := range w {
		e.awaitMarkedSole(writer, corev1.ConditionTrue)
	}
	e.kubectl("scale", "deployment", "--namespace", e.ns.Name, several.Name, "--replicas=2")
	e.awaitMarkedSole(several, corev1.ConditionFalse)

	// A kubelet that is in touch hears of an eviction, so picket lets this one through.
	e.kubectl("taint", "node", near.Name, "lab=test:NoExecute")
	e.awaitEvicted(tainted)
	e.kubectl("delete", "deployment", "--namespace", e.ns.Name, tainted.Name)
	e.kubectl("taint", "node", near.Name, "lab-")
	e.controllerNodes()
	e.step("an operator's taint has evicted a sole pod")

	cut := func() {
		e.began = time.Now()
		for _, n := range []*lab.Node{first, second} {
			e.ok(e.Cut(n, near, e.Servers()[0]))
		}
		e.awaitWarning(first, "EvictionHeld", released.First.Pod)
		e.awaitWarning(second, "EvictionHeld", last.First.Pod)
	}
	from := time.Now()
	cut()
	e.awaitEvicted(several)
	e.awaitSample(fmt.Sprintf("%s:%d", near.IP(), controllerPort), `picket_evictions_held{node="`+first.Name+`"} 1`)
	rehearse := []string{"delete", "pod", "--namespace", e.ns.Name, last.First.Pod, "--dry-run=server"}
	e.kubectl(rehearse...)
	if _, err := e.Kubectl(e.ctx, append(rehearse, "--as=system:kube-controller-manager", "--as-group=system:masters")...); err == nil || !strings.Contains(err.Error(), "only copy") {
		e.Errorf("a taint manager with no account of its own gets %v", err)
	}
	e.healAndSettle()
	for _, sole := range []*lab.Workload{released, last} {
		e.ok(e.witness(sole).Untouched(from, time.Now(), maxSilence))
	}
	if metrics := e.controllerMetrics(); strings.Contains(metrics, "picket_evictions_held{") {
		e.Error("the page has outlasted the heal")
	}
	e.step("the heal has ended it")

	cut()
	e.ok(errors.Join(first.PowerOff(), second.PowerOff()))
	e.mustPicket("release", first.Name, "--confirm-powered-off")
	e.ordered(released)
	if e.firstPod(last) == nil {
		e.Fatal("a pod was evicted from the node that nobody has vouched for")
	}
	e.mustPicket("uninstall", "--force", "--timeout=5s", "--keep-namespace")
	e.ordered(last)
	e.ok(e.Restore(e.ctx))
	e.ok(product.Install(e.ctx, e.Cluster, "fast"))
}

// Two pods tolerate picket's taint, and the scheduler would rather have them on the lost node than anywhere else.
func tolerantPod(e *env) {
	victim := e.node(3)
	tolerating := func(effect corev1.TaintEffect) func(*corev1.PodTemplateSpec) {
		return func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: effect}}
		}
	}
	writers := e.writers(
		lab.Writer{Name: "no-schedule", On: victim, Kind: lab.StatefulSet, Mutate: tolerating(corev1.TaintEffectNoSchedule)},
		lab.Writer{Name: "everything", On: victim, Labels: mode("pause"), Mutate: tolerating("")},
	)
	e.ok(e.Isolate(victim))
	for _, w := range writers {
		// Kubernetes' own taints come much later, and would move the first pod in the end.
		if gap := e.ordered(w).Gap(); gap > verdictTime {
			e.Errorf("%s found a node only after %s", w.Name, gap)
		}
	}
	e.finally(func() {
		if status := e.object(victim).Status; !status.Allocatable.Pods().Equal(*status.Capacity.Pods()) {
			e.Errorf("%s was readmitted with room for %s pods", victim.Name, status.Allocatable.Pods())
		}
	})
}
