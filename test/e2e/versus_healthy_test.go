package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// longSilence is longer than picket bears a silent kubelet.
const longSilence = 90 * time.Second

// The packets of one kubelet's open API connection vanish, as when one of several apiservers dies.
func (v versus) kubeletConnection() {
	victim := v.node(1)
	v.untouched(v.writersOn(victim)...)
	v.noEvents("Fenced", "Revoked")

	undo, err := victim.DropKubeletConnections(v.ctx)
	v.ok(err)
	dropped := time.Now()
	v.awaitRenewed(corev1.NamespaceNodeLease, dropped, victim)
	v.Logf("the kubelet renewed again after %s", time.Since(dropped).Round(time.Second))
	if v.withPicket {
		v.hold(time.Until(dropped.Add(longSilence)))
	}
	v.ok(undo())
}

// Two disarmed nodes have their kubelets stopped, and arm just as those start again: one
// by the command, and one because its suspension runs out.
func (v versus) armAfterKubelet() {
	commanded, timed := v.node(1), v.node(2)
	v.untouched(v.writersOn(commanded, timed)...)
	v.noEvents("Fenced", "Revoked")

	v.mustPicket("disarm", commanded.Name)
	const suspension = longSilence + 5*time.Second
	ends := time.Now().Add(suspension)
	v.mustPicket("disarm", timed.Name, "--for", suspension.String())
	commanded.Stop(lab.Kubelet)
	timed.Stop(lab.Kubelet)
	v.hold(time.Until(ends) - aMoment)
	v.awaitStatus("both still suspended", disarmedFor("Suspended", ""), commanded, timed)
	v.hold(time.Until(ends))

	v.ok(errors.Join(commanded.Start(lab.Kubelet), timed.Start(lab.Kubelet)))
	v.mustPicket("arm", commanded.Name)
	v.awaitStatus("both armed", inState("armed"), commanded, timed)
	v.hold(kubeletWait + verdictTime)
}

// A node has one CPU, and its pods and one of its services want a hundred.
func (v versus) starved() {
	const pods, threads, length = 4, 20, 20 * time.Second
	victim := v.node(2)
	hogArgs := []string{"hog", fmt.Sprint("-threads=", threads), "-spin=" + length.String()}
	request := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("300m")}
	}
	var specs []lab.Writer
	for i := range pods {
		specs = append(specs, lab.Writer{Name: fmt.Sprint("hog-", i), Kind: lab.BarePod, Mutate: func(pod *corev1.PodTemplateSpec) {
			request(pod)
			pod.Spec.NodeName = victim.Name
			pod.Spec.Containers[0].Args = slices.Concat(hogArgs, pod.Spec.Containers[0].Args[1:])
		}})
	}
	writer := v.writer(lab.Writer{Name: "writer", On: victim, Mutate: request})
	hogs := append(v.writers(specs...), v.onHost(victim, "service", hogArgs...))
	v.untouched(v.writersOn(v.node(1), v.node(3))...)
	before := v.picketPIDs()

	undo, err := victim.Confine()
	v.ok(err)
	processes := slices.DeleteFunc(victim.Processes(), func(p lab.Process) bool { return len(p.Args) < 2 || p.Args[1] != "hog" })
	began := time.Now()
	for _, p := range processes {
		v.ok(victim.Signal(p.PID, syscall.SIGUSR1))
	}
	v.hold(length / 2)
	load := v.runnable(processes)
	if v.Logf("%d threads want the node's one CPU", load); load < 10 {
		v.Error("want at least 10")
	}
	for _, hog := range hogs {
		_, err := hog.Await(v.ctx, "the end of its work", func(r witness.Record) bool { return r.Time.After(began) })
		v.ok(err)
	}
	v.ok(undo())
	v.sameProcess(writer)
	if err := v.witness(writer).Untouched(began, time.Now(), maxSilence); err != nil {
		v.Logf("the hogs delayed the writer beside them: %v", err)
	}
	if !v.withPicket {
		return
	}
	v.hold(aMoment) // Events that the hogs delayed have arrived.
	for _, n := range v.Nodes() {
		if said := v.nodeEvents(n, "Fenced"); len(said) > 0 {
			v.Fatalf("%s has fenced: %q", n.Name, said)
		}
	}
	if after := v.picketPIDs(); !maps.Equal(before, after) {
		v.Fatalf("the agents and guards were %v, and are %v", before, after)
	}
	v.stallPicket(v.node(5))
}

// stallPicket gives a node's agent and guard no time at all for just over a term. The fence must say so.
func (v versus) stallPicket(n *lab.Node) {
	restoreMargin := v.lengthenMargin()
	agent, guard := v.solePicket(n, "agent"), v.solePicket(n, "guard")
	wakeGuard, wakeAgent := v.suspend(n, guard.PID), v.suspend(n, agent.PID)
	v.hold(term + term/4)
	wakeAgent()
	wakeGuard()

	v.awaitWarning(n, "Fenced", "")
	for _, message := range v.nodeEvents(n, "Fenced") {
		if v.Log(message); strings.Contains(message, "cut off") {
			v.Error("the Event blames the network")
		}
	}
	if v.scrape(n, agentPort, `picket_fences_total{reason="Starved"}`) == 0 {
		v.Error("no fence has the reason Starved")
	}
	restoreMargin()
}

// picketPIDs maps the id of every agent and guard to its node and part.
func (v versus) picketPIDs() map[int]string {
	pids := map[int]string{}
	for _, n := range v.Nodes() {
		for _, part := range []string{"agent", "guard"} {
			for _, p := range picketsOn(n, part) {
				pids[p.PID] = n.Name + "/" + part
			}
		}
	}
	return pids
}

// runnable counts the threads of the processes that run or wait for a CPU.
func (v versus) runnable(processes []lab.Process) (count int) {
	v.Helper()
	for _, p := range processes {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID))
		v.ok(err)
		for _, thread := range threads {
			if status, _ := os.ReadFile(thread); strings.Contains(string(status), "State:\tR") {
				count++
			}
		}
	}
	return count
}
