package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// awaitRecovery waits until every node is armed and every writer writes, and notes where
// things then stand. It does not wait for taints to go, as hold-downs can last minutes.
func (c *campaign) awaitRecovery() error {
	e, since := c.e, time.Now()
	err := lab.Until(e.ctx, "the cluster to recover", func() error {
		for _, n := range e.Nodes() {
			if err := c.checkArmed(n, since); err != nil {
				return fmt.Errorf("%s: %w", n.Name, err)
			}
		}
		for _, w := range c.writers {
			if err := c.checkWriting(w); err != nil {
				return fmt.Errorf("%s: %w", w.Name, err)
			}
		}
		return c.checkProcesses()
	})
	if err == nil {
		var nodes []string
		for _, n := range e.Nodes() {
			writers := slices.DeleteFunc(slices.Clone(c.writers), func(w *campaignWriter) bool { return w.process.Node != n.Name })
			nodes = append(nodes, fmt.Sprintf("%d/%d", len(writers), c.fences[n]))
		}
		e.step(fmt.Sprintf("  recovered in %s; writers/fences by node: %v", time.Since(since).Round(100*time.Millisecond), nodes))
	}
	return err
}

// checkArmed believes only Leases that were written since the fault ended.
func (c *campaign) checkArmed(n *lab.Node, since time.Time) error {
	e := c.e
	var record struct {
		State  string
		Held   bool
		Fences int
		Jury   []struct{ Node string }
	}
	for _, namespace := range []string{corev1.NamespaceNodeLease, product.Namespace} {
		lease, err := e.Client.CoordinationV1().Leases(namespace).Get(e.ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if at := lease.Spec.RenewTime; at == nil || at.Time.Before(since) {
			return fmt.Errorf("its Lease in %s was last renewed at %v", namespace, at)
		}
		if namespace == product.Namespace {
			if err := json.Unmarshal([]byte(lease.Annotations["picket.dev/record"]), &record); err != nil {
				return err
			}
		}
	}
	if record.State != "armed" || record.Held || len(record.Jury) < len(e.Nodes())-1 {
		return fmt.Errorf("its record is %+v", record)
	}
	c.fences[n] = record.Fences
	return nil
}

// checkWriting also wants a pod with a volume listed as fenceable, since no cut would move it before.
func (c *campaign) checkWriting(w *campaignWriter) error {
	last, err := w.LastRecord()
	if err != nil {
		return err
	}
	if silence := time.Since(last.Time); silence > maxSilence/3 {
		return fmt.Errorf("%s has been silent for %s", last.By, silence.Round(time.Millisecond))
	}
	if w.process = last.By; !w.hasVolume {
		return nil
	}
	record, err := product.ReadVolumeRecord(c.e.ctx, c.e.Cluster, last.By.Node)
	if err == nil && !slices.Contains(record.Fenceable, last.By.PodUID) {
		err = fmt.Errorf("%s is not fenceable: %+v", last.By, record)
	}
	return err
}

// checkProcesses wants every process of picket's back, and no stand-in in an agent's place.
func (c *campaign) checkProcesses() error {
	controllers := 0
	for _, n := range c.e.Nodes() {
		agents, guards := picketsOn(n, "agent"), picketsOn(n, "guard")
		if len(agents) != 1 || len(guards) != 1 || slices.Contains(agents[0].Args, "--stand-in") {
			return fmt.Errorf("%s has the agents %v and the guards %v", n.Name, agents, guards)
		}
		controllers += len(picketsOn(n, "controller"))
	}
	if controllers != 3 {
		return fmt.Errorf("%d controllers run", controllers)
	}
	return nil
}

// forgetBackOffs restarts each kubelet that has restarted a container twice. Its wait
// before the next restart would go on doubling, to five minutes. This comes only
// after a recovery, so it helps none.
func (c *campaign) forgetBackOffs() error {
	e := c.e
	pods, err := e.Client.CoreV1().Pods(metav1.NamespaceAll).List(e.ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	restarted := false
	for _, n := range e.Nodes() {
		counts, due := map[string]int32{}, false
		for _, pod := range pods.Items {
			for _, status := range pod.Status.ContainerStatuses {
				if key := string(pod.UID) + "/" + status.Name; pod.Spec.NodeName == n.Name {
					counts[key] = status.RestartCount
					due = due || status.RestartCount-c.restarts[key] >= 2
				}
			}
		}
		if !due {
			continue
		}
		e.step("  restarting the kubelet of " + n.Name)
		if err := n.Restart(lab.Kubelet); err != nil {
			return err
		}
		maps.Copy(c.restarts, counts)
		restarted = true
	}
	if !restarted {
		return nil
	}
	return c.awaitRecovery()
}

// awaitFullRecovery sits out the longest hold-down, and then wants no trace of any fault.
func (c *campaign) awaitFullRecovery() error {
	e := c.e
	var holdDown time.Duration
	if most := slices.Max(slices.Collect(maps.Values(c.fences))); most > 0 {
		holdDown = min(grace<<min(most-1, 10), 10*time.Minute)
	}
	e.step(fmt.Sprint("the longest hold-down is ", holdDown))
	tainted := func(n *lab.Node) bool { return len(e.object(n).Spec.Taints) > 0 }
	for end := time.Now().Add(holdDown); time.Now().Before(end) && slices.ContainsFunc(e.Nodes(), tainted); {
		e.hold(time.Second)
	}
	e.settled()
	_, controllersErr := e.WaitPods(e.ctx, product.Namespace, product.Controllers, 3)
	_, writersErr := e.WaitPods(e.ctx, e.ns.Name, "app", len(c.writers))
	return errors.Join(controllersErr, writersErr, c.awaitRecovery())
}
