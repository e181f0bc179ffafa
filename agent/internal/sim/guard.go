package sim

import (
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// guard is the guard process and its record on the tmpfs.
type guard struct {
	post            core.Guard
	postedAt        core.Instant
	order, onExpiry core.Order
	lapse           core.Lapse
	handover        core.Handover
	// fired means that the guard has fenced, and the agent does not know yet.
	fired   bool
	alarmAt time.Duration
	// stopped means that the guard gets no time to run, and wasStopped that it has not always had.
	stopped, wasStopped bool
	// pod is that of the last agent, which a stand-in inherits.
	pod     *pod
	crashes []time.Duration
}

// watchDeadline fences the node if the deadline has passed, and otherwise makes
// sure that the guard wakes by then.
func (n *node) watchDeadline() {
	g, w := &n.guard, n.w
	if !g.post.Armed || g.post.Fenced || g.fired || g.stopped {
		return
	}
	if n.clock.read(w.now) >= g.post.Deadline {
		g.fired = true
		if n.agent == nil || n.agent.hung {
			w.say(n.name, "guard fences the node")
		}
		w.checkFence(n)
		n.fence.enforce(n, g.onExpiry, nil)
	} else if at := n.clock.when(g.post.Deadline); g.alarmAt <= w.now || at < g.alarmAt {
		g.alarmAt = at
		w.agenda.push(at, n.watchDeadline)
	}
}

// gated reports whether the kernel keeps all of a pod that runs on from leaving the node. The
// checks allow for that only where the node relies on it, so that it hides no late fence.
func (p *pod) gated() bool {
	n, g := p.node, &p.node.guard
	closed := g.post.Fenced || g.post.Armed && n.clock.read(n.w.now) >= g.post.Deadline
	// A closed gate forgets no volume before its seal is in force.
	listed := slices.Contains(g.onExpiry.Sealed, p.uid) || p.started && actionIn(g.onExpiry, p) == core.Discard
	onlyPackets := p.storage() == "" || p.storage().sealable() && listed
	return n.reliesOnKernel() && closed && onlyPackets && actionIn(g.onExpiry, p) != core.Run
}

func (n *node) reliesOnKernel() bool {
	return !n.noDeadline && (n.guard.wasStopped || n.hadShortMargin)
}

// replaceAgent starts a stand-in if the node needs an agent and has none. systemd also starts a real one.
func (n *node) replaceAgent() {
	boot := n.bootID
	if n.systemd {
		n.w.after(restartDelay, func() {
			if n.on && n.bootID == boot && (n.agent == nil || n.agent.standIn) {
				n.startAgent(nil, false)
			}
		})
	}
	n.w.after(50*ms+n.w.upTo(200*ms), func() {
		if n.on && n.bootID == boot && n.agent == nil && (n.guard.post.Armed || n.holding()) {
			n.startAgent(n.guard.pod, true)
		}
	})
}

func (n *node) holding() bool {
	return slices.ContainsFunc(n.pods, func(p *pod) bool { return p.present && n.fence.action(p) != core.Run })
}

// fence holds the node's pods. An order keeps pods from starting at once, and
// takes a moment to stop those that run.
type fence struct {
	order core.Order
	// author is the agent that gave the order, or nil for the guard.
	author *agent
	// busy means that a pass over the pods is on its way.
	busy bool
	// stuck keeps the fence from being verified, as a task stuck in the kernel does.
	stuck bool
	// storageHangs keeps it from shutting a disk down, and from proving a queue empty.
	storageHangs bool
}

func (f *fence) action(p *pod) core.Action { return actionIn(f.order, p) }

func actionIn(order core.Order, p *pod) core.Action {
	if p.workload == nil {
		return core.Run
	}
	if action, ok := order.Pods[p.uid]; ok {
		return action
	}
	return order.Others
}

func (f *fence) enforce(n *node, order core.Order, author *agent) {
	if author == nil || author != f.author || order.Serial != f.order.Serial {
		f.order, f.author = order, author
		f.report(n)
	}
}

// report starts a pass, which ends with an account to the agent.
func (f *fence) report(n *node) {
	if f.busy {
		return
	}
	f.busy = true
	boot := n.bootID
	n.w.after(n.fenceLag+n.w.upTo(core.TimeToStop), func() {
		if n.on && n.bootID == boot {
			f.busy = false
			f.pass(n)
		}
	})
}

func (f *fence) pass(n *node) {
	progress := core.Progress{Serial: f.order.Serial, Verified: !f.stuck, Survey: &core.Survey{}}
	for _, p := range n.pods {
		if !p.present {
			continue
		}
		switch action := f.action(p); {
		case p.strays():
		case action == core.Run && p.process == paused:
			p.run("thaws")
		case action == core.Pause && p.process == running:
			p.process = paused
			n.w.say(n.name, "pod %s is frozen", p.uid)
		case action >= core.Kill:
			n.w.checkKill(p)
			p.halt("is killed")
		}
		if p.storage() != "" {
			f.guardVolume(p, &progress)
			p.survey(progress.Survey)
		}
		p.surveyRuntime(progress.Survey)
		progress.Present = append(progress.Present, p.uid)
		if p.spent {
			progress.Spent = append(progress.Spent, p.uid)
		}
	}
	if a := f.author; a != nil {
		a.input(func() { a.core.SetProgress(a.now(), progress) })
	}
}
