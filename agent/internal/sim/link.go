package sim

import "github.com/picket-dev/picket/agent/internal/core"

// restraint stands for the link add-on, whose own protocol has a model of its own. A
// linked workload's pods run until its permit ends.
func (a *agent) restraint() (r core.Restraint) {
	if !a.w.linked {
		return r
	}
	for _, p := range a.node.pods {
		switch l := p.workload; {
		case l == nil || l.linkEnds == 0 || !p.present:
		case a.w.now >= l.linkEnds && (!p.object.exists || p.object.terminating):
			r.Killed = append(r.Killed, p.uid)
		case a.w.now >= l.linkEnds:
			r.Paused = append(r.Paused, p.uid)
		default:
			r.Running = append(r.Running, p.uid)
			if until := a.node.clock.read(l.linkEnds); r.Until == 0 || until < r.Until {
				r.Until = until
			}
		}
	}
	return r
}

// postLapse has the guard enforce the order at its time, if no agent is there to.
func (n *node) postLapse(lapse core.Lapse) {
	g := &n.guard
	known := g.lapse.At == lapse.At
	if g.lapse = lapse; known || lapse.At == 0 {
		return
	}
	n.w.agenda.push(n.clock.when(lapse.At), func() {
		if g.lapse.At == lapse.At && !g.fired && (n.agent == nil || n.agent.hung) {
			n.fence.enforce(n, g.lapse.Order, nil)
		}
	})
}
