package sim

import (
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

// shutDown is `systemctl poweroff`. The kubelet stops, and every pod and the agent are told to.
// The cgroup of picket's own pod goes at once. The power goes some time after the last pod.
func (n *node) shutDown() {
	if !n.on || n.shuttingDown {
		return
	}
	boot := n.bootID
	later := func(do func()) func() {
		return func() {
			if n.on && n.bootID == boot {
				do()
			}
		}
	}
	n.shuttingDown = true
	for _, p := range n.pods {
		if p.workload == nil {
			p.present = false
		}
		n.w.after(shutdownTime, later(func() { p.halt("ends") }))
	}
	n.fence.report(n)
	if a := n.agent; a != nil && !a.standIn {
		n.w.after(n.w.upTo(sec), func() { a.terminate(gracePeriod) })
	}
	n.w.after(3*shutdownTime, later(n.powerOff))
}

// drain waits until the pods have ended, and their writes have arrived.
func (a *agent) drain(uids []core.PodUID) {
	busy := func(p *pod) bool {
		p.writeBack()
		return slices.Contains(uids, p.uid) && (p.process != stopped || p.queued)
	}
	switch {
	case a.dead:
	case slices.ContainsFunc(a.node.pods, busy):
		a.w.after(200*ms, func() { a.drain(uids) })
	default:
		a.w.after(ms, func() { a.input(a.core.Drained) })
	}
}
