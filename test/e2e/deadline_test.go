package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/network"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// overlay differs from the other shapes wherever clusters commonly do.
var overlay = withPicket("overlay", lab.Config{Nodes: 3, DualStack: true, EagerKubelets: true, Overlay: true, NFTables: true, ControllerAccounts: true})

func init() {
	register(
		scenario{name: "all-stopped", shape: five, run: allStopped},
		scenario{name: "all-stopped-overlay", shape: overlay, run: allStoppedOverlay, soak: true},
		scenario{name: "all-stopped-storage", shape: five, run: allStoppedStorage, soak: true},
		scenario{name: "all-stopped-guest", shape: withGuest, run: allStoppedGuest, soak: true, timeout: 10 * time.Minute},
		scenario{name: "paused-node", shape: five, run: pausedNode, soak: true},
		scenario{name: "no-packet-dropped", shape: five, run: noPacketDropped, soak: true, spoils: true},
	)
}

func (e *env) sink(on *lab.Node) lab.Sink {
	e.Helper()
	sink, err := e.ns.StartSink(e.ctx, on)
	e.ok(err)
	return sink
}

// ignoreTerm keeps a pod at work after its deletion, for as long as its kubelet lets it.
func ignoreTerm(pod *corev1.PodTemplateSpec) {
	pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "-ignore-term")
}

// senders starts a writer for each way in which a pod's packets leave the node.
func (e *env) senders(on *lab.Node, sink lab.Sink) []*lab.Workload {
	e.Helper()
	onHost := func(pod *corev1.PodTemplateSpec) {
		ignoreTerm(pod)
		pod.Spec.HostNetwork = true
	}
	specs := []lab.Writer{
		{Name: "udp", To: "udp://" + sink.Service, Mutate: ignoreTerm},
		{Name: "tcp6", To: "tcp://" + sink.Service6, Mutate: ignoreTerm},
		{Name: "host-tcp", To: "tcp://" + sink.Service, Mutate: onHost},
		{Name: "host-udp6", To: "udp://" + sink.Service6, Mutate: onHost},
	}
	for i := range specs {
		specs[i].Name, specs[i].On, specs[i].Kind = specs[i].Name+"-"+on.Name, on, lab.StatefulSet
	}
	return e.writers(specs...)
}

// stopAll stops the node's agent and guard. Neither notices that of the other in so short a time.
func (e *env) stopAll(n *lab.Node) (resume func()) {
	e.Helper()
	if n.Guest {
		freeze := func(value string) {
			_, err := n.Run(e.ctx, "sh", "-ec", "for c in agent guard; do echo "+value+" >/sys/fs/cgroup/picket-$c/cgroup.freeze; done")
			e.ok(err)
		}
		freeze("1")
		return func() { freeze("0") }
	}
	agent, guard := e.solePicket(n, "agent"), e.solePicket(n, "guard")
	resumeAgent, resumeGuard := e.suspend(n, agent.PID), e.suspend(n, guard.PID)
	return func() {
		resumeAgent()
		resumeGuard()
	}
}

// silentFrom demands that nothing of the writers' first pods ever arrives after the permit that they had then has ended.
func (e *env) silentFrom(stopped time.Time, writers ...*lab.Workload) {
	// The sink stamps a packet when it gets to it.
	const delivery = 250 * time.Millisecond
	e.finally(func() {
		for _, w := range writers {
			handover, err := e.witness(w).Ordered(w.First)
			e.ok(err)
			if late := handover.LastOld.Time.Sub(stopped); late > term+delivery {
				e.Errorf("a packet of %s arrived %s after picket had stopped", w.First, late)
			}
		}
	})
}

// Agent and guard are stopped on two nodes, of which one is cut off too. That one is healed
// before they wake. The pods run on throughout, and only the kernel keeps them unheard.
func allStopped(e *env) {
	cut, linked := e.node(4), e.node(5)
	sink := e.sink(e.node(1))
	writers := slices.Concat(e.senders(cut, sink), e.senders(linked, sink))
	e.untouched(e.writer(lab.Writer{Name: "exempt", On: linked, Labels: mode("exempt"), To: "udp://" + sink.Service}))
	e.awaitSpared(linked)

	resumeCut, resumeLinked := e.stopAll(cut), e.stopAll(linked)
	e.silentFrom(time.Now(), writers...)
	e.ok(e.Isolate(cut))
	for _, w := range writers {
		e.ordered(w)
	}
	e.ok(e.HealAll())
	e.hold(term)
	resumeCut()
	resumeLinked()
	e.expectEvents(linked, "Fenced", "Readmitted")
}

// awaitSpared waits until the node's Lease lists an exempt pod, which is spared only from then on.
func (e *env) awaitSpared(n *lab.Node) {
	e.Helper()
	e.awaitRecord(n, "sparing a pod", func(r leaseRecord) bool { return len(r.Spared) > 0 })
	// The agent learns of its write a moment after the API has it.
	e.hold(term / 4)
}

// The same over VXLAN, with kube-proxy in its nftables mode.
func allStoppedOverlay(e *env) {
	victim := e.node(3)
	writers := e.senders(victim, e.sink(e.node(1)))
	sent, err := victim.Run(e.ctx, "sh", "-c", "nft list tables; grep "+network.OverlayDevice+" /proc/net/dev")
	e.ok(err)
	if counters := strings.Fields(sent[strings.LastIndex(sent, ":")+1:]); !strings.Contains(sent, "ip6 kube-proxy") || counters[9] == "0" {
		e.Fatalf("the packets do not take kube-proxy's tables and the overlay:\n%s", sent)
	}
	resume := e.stopAll(victim)
	e.silentFrom(time.Now(), writers...)
	for _, w := range writers {
		e.ordered(w)
	}
	resume()
}

// The node keeps its storage and its busy writers. One client reconnects if it can.
func allStoppedStorage(e *env) {
	stopUnder(e.busyVolumesHeard(e.node(3), "udp://"+e.sink(e.node(1)).Service,
		labcsi.Volume{Name: "stalled", Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "replayed", Transport: labcsi.Replaying{}},
	))
}

// The same with the kernel's own clients, on cgroup v2.
func allStoppedGuest(e *env) {
	stopUnder(e.busyVolumesHeard(e.guest(), "udp://"+e.sink(e.node(1)).Service,
		labcsi.Volume{Name: "block", Transport: labcsi.ISCSI{}},
		labcsi.Volume{Name: "share", Format: labcsi.NFS, Transport: labcsi.KernelNFS{}},
	))
}

func stopUnder(m *volumeMove) {
	// The kubelet would end the pods at their deletion, and spare the kernel most of its work.
	m.victim.Stop(lab.Kubelet)
	resume := m.stopAll(m.victim)
	m.awaitSuccessors()
	m.hold(verdictTime)
	resume()
	m.heal()
	m.demandUnchanged()
}

// The whole node stands still while its clock runs, and wakes after its pods have been replaced.
func pausedNode(e *env) {
	victim := e.node(2)
	writers := e.senders(victim, e.sink(e.node(1)))
	wake, err := victim.Pause()
	e.ok(err)
	e.silentFrom(time.Now(), writers...)
	for _, w := range writers {
		e.ordered(w)
	}
	// On a busy machine the pods may well get the CPU before picket does.
	resume := e.stopAll(victim)
	e.ok(wake())
	e.hold(term / 2)
	resume()
	e.expectEvents(victim, "Fenced", "Readmitted")
}

// deadlines counts the programs that are attached to the top of the node's cgroups.
func (e *env) deadlines(n *lab.Node) (int, error) {
	top, err := os.Open(n.Path("/sys/fs/cgroup/unified"))
	if os.IsNotExist(err) {
		top, err = os.Open(n.Path("/sys/fs/cgroup"))
	}
	if err != nil {
		return 0, err
	}
	defer func() { _ = top.Close() }()
	attached, err := link.QueryPrograms(link.QueryOptions{Target: int(top.Fd()), Attach: ebpf.AttachCGroupInetEgress})
	if err != nil {
		return 0, err
	}
	return len(attached.Programs), nil
}

func (e *env) awaitDeadlines(n *lab.Node, want int) {
	e.Helper()
	e.until(fmt.Sprintf("%s to have %d deadlines in its kernel", n.Name, want), func() error {
		got, err := e.deadlines(n)
		if err == nil && got != want {
			err = fmt.Errorf("it has %d", got)
		}
		return err
	})
}

// All that operators do to picket itself, under a pod that sends a numbered datagram every 5 ms.
func noPacketDropped(e *env) {
	n := e.node(2)
	w := e.writer(lab.Writer{Name: "steady", On: n, To: "udp://" + e.sink(e.node(1)).Pod, Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "-every=5ms")
	}})
	// Each step is followed by more than a term, in which a deadline that nobody renews would pass.
	after := func(step string, deadlines int) {
		e.awaitDeadlines(n, deadlines)
		e.hold(term + time.Second)
		e.awaitDeadlines(n, deadlines)
		e.step(step)
	}
	after("armed", 1)
	for _, process := range []string{"guard", "agent"} {
		e.ok(n.Signal(e.solePicket(n, process).PID, syscall.SIGKILL))
		after("the "+process+" has crashed", 1)
		e.settled()
	}
	e.renewAgents(n)
	e.settled()
	after("the agent's pod is replaced", 1)
	_, err := n.Run(e.ctx, "nft", "flush", "ruleset")
	e.ok(err)
	after("the firewall is flushed", 1)
	e.mustPicket("disarm", n.Name)
	after("disarmed", 0)
	e.mustPicket("arm", n.Name)
	after("armed again", 1)
	e.kubectl("delete", "namespace", product.Namespace, "--wait=false")
	e.awaitGone(e.Nodes()...)
	after("uninstalled", 0)

	log := e.witness(w)
	first, _ := strconv.Atoi(log[0].Detail)
	for i, r := range log {
		if r.By != w.First || r.Detail != strconv.Itoa(first+i) {
			e.Fatalf("datagram %s of %s arrived at %s, in place of %d", r.Detail, r.By, r.Time.Format(time.StampMilli), first+i)
		}
	}
	if last, _ := log.Last(); time.Since(last.Time) > maxSilence {
		e.Fatalf("nothing has arrived since %s", last.Time)
	}
	e.Logf("all %d datagrams arrived", len(log))
	e.awaitNamespaceAtRest()
	e.ok(product.Install(e.ctx, e.Cluster, "fast"))
}
