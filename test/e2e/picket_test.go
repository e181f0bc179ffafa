package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// The fast profile, which every scenario runs with.
const (
	term  = 2 * time.Second
	grace = 4 * time.Second
	// verdictTime is longer than any verdict but KubeletSilent takes: a renewal,
	// grace, a term and its margin. A fault that lasts this long has been judged.
	verdictTime = 12 * time.Second
)

var (
	three = withPicket("three", lab.Config{Nodes: 3})
	five  = withPicket("five", lab.Config{Nodes: 5, DualStack: true, EagerKubelets: true})
)

func withPicket(name string, config lab.Config) *shape {
	return &shape{name: name, config: config, settled: (*env).settled, install: func(e *env) {
		e.ok(product.Install(e.ctx, e.Cluster, "fast"))
		e.settled()
	}}
}

// settled waits until every node is protected, with nothing left behind.
func (e *env) settled() {
	e.Helper()
	nodes := len(e.Nodes())
	jury := min(nodes-1, 6)
	if e.node(1).Zone != "" {
		jury = 2 // Zones limit who may sit.
	}
	e.ok(product.WaitProtected(e.ctx, e.Cluster, jury))
	_, err := e.WaitPods(e.ctx, product.Namespace, product.Agents, nodes)
	e.ok(err)
	for _, n := range e.Nodes() {
		e.until("nothing to be left on "+n.Name, func() error { return e.leftovers(n) })
	}
}

// leftovers objects to any taint, hold, seal or other nftables table of picket's on the node.
func (e *env) leftovers(n *lab.Node) error {
	if taints := e.object(n).Spec.Taints; len(taints) > 0 {
		return fmt.Errorf("it has the taints %v", taints)
	}
	return e.holds(n)
}

func (e *env) object(n *lab.Node) *corev1.Node {
	e.Helper()
	var node *corev1.Node
	e.until("the Node "+n.Name, func() (err error) {
		node, err = e.Client.CoreV1().Nodes().Get(e.ctx, n.Name, metav1.GetOptions{})
		return err
	})
	return node
}

// awaitStatus waits until `picket status` says of each node what match wants.
func (e *env) awaitStatus(what string, match func(product.NodeStatus) bool, nodes ...*lab.Node) {
	e.Helper()
	e.until("status to show "+what, func() error {
		status, err := product.ReadStatus(e.ctx, e.Cluster)
		if err != nil {
			return err
		}
		for _, n := range nodes {
			if got := status.Node(n.Name); !match(got) {
				return fmt.Errorf("it shows %+v", got)
			}
		}
		return nil
	})
}

// awaitPartitioned waits until the node has picket's taint, and its condition gives the reason.
func (e *env) awaitPartitioned(n *lab.Node, reason string) {
	e.Helper()
	e.until(n.Name+" to be marked "+reason, func() error {
		node := e.object(n)
		if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == product.Taint && t.Effect == corev1.TaintEffectNoSchedule }) {
			return fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		for _, c := range node.Status.Conditions {
			if c.Type == "Partitioned" && (c.Status != corev1.ConditionTrue || c.Reason != reason) {
				return fmt.Errorf("its condition is %s, %s", c.Status, c.Reason)
			} else if c.Type == "Partitioned" {
				return nil
			}
		}
		return errors.New("it has no such condition")
	})
}

// events returns the reasons of picket's Events on the node since the scenario began.
func (e *env) events(n *lab.Node) []string {
	e.Helper()
	list, err := e.Client.CoreV1().Events(metav1.NamespaceDefault).List(e.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + n.Name})
	e.ok(err)
	var reasons []string
	for _, event := range list.Items {
		if strings.HasPrefix(event.Source.Component, "picket-") && !event.FirstTimestamp.Time.Before(e.began.Truncate(time.Second)) {
			reasons = append(reasons, event.Reason)
		}
	}
	return reasons
}

// finally adds a check that runs after the heal, once the cluster has settled.
func (e *env) finally(check func()) { e.finalChecks = append(e.finalChecks, check) }

// expectEvents demands that by the end the node has Events with these reasons.
func (e *env) expectEvents(n *lab.Node, reasons ...string) {
	e.finally(func() {
		e.until("Events on "+n.Name, func() error {
			got := e.events(n)
			for _, reason := range reasons {
				if !slices.Contains(got, reason) {
					return fmt.Errorf("%s is not among %v", reason, got)
				}
			}
			return nil
		})
	})
}

// writersOn starts one Deployment's writer on each of the nodes.
func (e *env) writersOn(nodes ...*lab.Node) []*lab.Workload {
	e.Helper()
	specs := make([]lab.Writer, len(nodes))
	for i, n := range nodes {
		specs[i] = lab.Writer{Name: "on-" + n.Name, On: n}
	}
	return e.writers(specs...)
}

// others returns every node but these.
func (e *env) others(but ...*lab.Node) []*lab.Node {
	return slices.DeleteFunc(e.Nodes(), func(n *lab.Node) bool { return slices.Contains(but, n) })
}

func mode(name string) map[string]string { return map[string]string{"picket.dev/mode": name} }

// firstPod returns the workload's first pod, or nil if the API no longer has it.
func (e *env) firstPod(w *lab.Workload) *corev1.Pod {
	e.Helper()
	list, err := e.Client.CoreV1().Pods(w.Namespace).List(e.ctx, metav1.ListOptions{})
	e.ok(err)
	for i, pod := range list.Items {
		if string(pod.UID) == w.First.PodUID && pod.DeletionTimestamp == nil {
			return &list.Items[i]
		}
	}
	return nil
}

// unreleased demands that the workloads' pods are still in the API at the end.
func (e *env) unreleased(workloads ...*lab.Workload) {
	e.finally(func() {
		for _, w := range workloads {
			if e.firstPod(w) == nil {
				e.Errorf("the pod of %s was deleted", w.Name)
			}
		}
	})
}

// awaitStopped waits until the writers have fallen silent.
func (e *env) awaitStopped(writers ...*lab.Workload) {
	e.Helper()
	for _, w := range writers {
		e.until(w.Name+" to stop", func() error {
			if last, _ := e.witness(w).Last(); time.Since(last.Time) < maxSilence {
				return fmt.Errorf("%s is writing", last.By)
			}
			return nil
		})
	}
}

// awaitResumed waits until the writer's first pod writes again, and returns that write.
func (e *env) awaitResumed(w *lab.Workload) witness.Record {
	e.Helper()
	since := time.Now()
	write, err := w.Await(e.ctx, "a new write", func(r witness.Record) bool { return r.Time.After(since) })
	e.ok(err)
	if write.By.PodUID != w.First.PodUID {
		e.Fatalf("%s was replaced by %s, want it resumed in place", w.First, write.By)
	}
	e.ok(e.witness(w).NoOverlap())
	return write
}

// awaitServedBy waits until the client gets an answer from the process.
func (e *env) awaitServedBy(client *lab.Workload, server witness.Identity) witness.Record {
	e.Helper()
	answer, err := client.Await(e.ctx, "an answer from "+server.String(), func(r witness.Record) bool { return r.Server == server })
	e.ok(err)
	return answer
}
