package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "stuck-queue", shape: five, run: stuckQueue, soak: true},
		scenario{name: "cleanup-while-sealed", shape: five, run: cleanupWhileSealed, soak: true},
	)
}

// An exempt pod mounts a volume just after the cut, when the node can no longer take back its word
// for the pod that has it. The volume is sealed as promised, and its queue cannot be failed.
func stuckQueue(e *env) {
	victim, storage := e.node(2), e.storage()
	e.ok(storage.Provision(e.ctx, e.ns.Name, labcsi.Volume{Name: "shared", Transport: labcsi.NBDFuse{}}))
	volume, data := e.ns.Name+"-shared", withVolume(claimed("shared"), "-data=/data")
	database := e.writer(lab.Writer{Name: "database", On: victim, Kind: lab.StatefulSet, Mutate: data})
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, database))
	mount := storage.Stall(victim, labcsi.Publish)
	backup, err := e.ns.CreateWriter(e.ctx, lab.Writer{Name: "backup", On: victim, Kind: lab.BarePod, Labels: mode("exempt"), Mutate: data})
	e.ok(err)
	e.ok(mount.Await(e.ctx))
	e.hold(term)

	e.ok(e.Isolate(victim))
	mount.End()
	e.awaitRelease(database)
	e.ok(e.Client.AppsV1().StatefulSets(e.ns.Name).Delete(e.ctx, database.Name, metav1.DeleteOptions{}))
	e.ok(e.HealAll())
	remedy := "picket unseal " + volume
	e.until("the page's metric to give the volume and the remedy", func() error {
		for line := range strings.Lines(e.controllerMetrics()) {
			if strings.HasPrefix(line, "picket_node_stuck_volume{") && strings.Contains(line, remedy) {
				return nil
			}
		}
		return fmt.Errorf("none has %q", remedy)
	})
	e.demandSeals(victim, 1)
	e.awaitStatus("the node tainted", func(s product.NodeStatus) bool { return s.Tainted }, victim)
	if status, _ := e.picket("status"); !strings.Contains(status, remedy) {
		e.Errorf("picket status does not give the remedy:\n%s", status)
	}
	if out, code := e.picket("uninstall"); code == 0 || !strings.Contains(out, volume) {
		e.Fatalf("picket uninstall exited with %d:\n%s", code, out)
	}

	// The volume never moved, so here it is safe to open the seal without shutting the node out.
	agents, err := e.Client.CoreV1().Pods(product.Namespace).List(e.ctx, metav1.ListOptions{LabelSelector: product.Agents, FieldSelector: "spec.nodeName=" + victim.Name})
	e.ok(err)
	e.kubectl("exec", agents.Items[0].Name, "--", "/picket", "unseal", volume)
	e.demandSeals(victim, 0)
	e.expectEvents(victim, "Readmitted")
	// A writer ends when its volume fails a write.
	e.finally(func() {
		log := e.witness(backup)
		if len(log) == 0 {
			e.Fatal("the exempt pod never ran")
		}
		backup.First = log[0].By
		if write := e.awaitResumed(backup); write.By != backup.First {
			e.Errorf("the exempt pod was restarted as %s", write.By)
		}
	})
}

// A node is cleaned up by hand, and by force, while it is cut off with a full queue behind a seal.
func cleanupWhileSealed(e *env) {
	m := e.busyVolumes(e.node(3), labcsi.Volume{Name: "stalled", Transport: labcsi.NBDFuse{}})
	agent := e.solePicket(m.victim, "agent")
	e.ok(e.Isolate(m.victim))
	m.victim.Stop(lab.Kubelet)
	m.awaitSuccessors()
	e.ok(m.victim.Signal(agent.PID, syscall.SIGKILL))
	e.until("a stand-in", func() error {
		if agents := picketsOn(m.victim, "agent"); len(agents) != 1 || !slices.Contains(agents[0].Args, "--stand-in") {
			return fmt.Errorf("there are %v", agents)
		}
		return nil
	})

	if _, err := e.cleanupOn(m.victim); err == nil {
		e.Fatal("it cleaned up without being forced")
	}
	e.demandSeals(m.victim, 1)
	_, err := e.cleanupOn(m.victim, "--force")
	e.ok(err)
	e.demandSeals(m.victim, 0)
	m.heal()
	m.demandUnchanged()
}
