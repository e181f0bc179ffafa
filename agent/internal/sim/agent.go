package sim

import (
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// gracePeriod is that of the agent's pod, and forcedGrace what is left of it after a deletion by force.
	gracePeriod = 150 * sec
	forcedGrace = 2 * sec
	// restartDelay is how long systemd waits before it starts the agent again.
	restartDelay = sec
	crashWindow  = time.Minute
	// wallEpoch is what the wall clocks show at the start.
	wallEpoch = 500_000 * time.Hour
)

// agent is one agent process. It drives core.Agent as the real one does.
type agent struct {
	w    *world
	node *node
	core *core.Agent
	// pod is the one that it runs in, or nil under systemd.
	pod *pod
	// ordered is what it last read about a requested fence.
	ordered core.Request

	standIn, signalled, dead bool
	// hung means that the process is stopped, and backlog is what awaits it.
	hung    bool
	backlog []func()

	wakeAt time.Duration
	wake   func()
	watch  watch
	saving *core.Stored
	metAt  [maxNodes]time.Duration
	listed [maxNodes]bool
	// members stands in for those two in a fleet.
	members *[]core.Member
}

func (n *node) startAgent(p *pod, standIn bool) {
	w, g := n.w, &n.guard
	if n.agent != nil {
		n.agent.end()
	}
	n.watchDeadline()
	for _, other := range n.pods {
		other.started = other.started && other.process != stopped
	}
	g.crashes = slices.DeleteFunc(g.crashes, func(at time.Duration) bool { return w.now-at > crashWindow })
	start := core.Start{
		Self:        core.Self{Node: n.name, BootID: n.bootID},
		Settings:    n.settings,
		Epoch:       w.rand.Uint64(),
		Juror:       core.JurorID(w.unique("juror")),
		Stored:      n.disk.stored,
		StateLost:   n.disk.stored == nil && n.disk.used,
		Guard:       g.post,
		SilentSince: g.postedAt,
		Held:        g.order,
		NoPods:      !slices.ContainsFunc(n.pods, func(p *pod) bool { return p.present }),
		StandIn:     standIn,
		Crashes:     len(g.crashes),
		Handover:    g.handover,
	}
	if p != nil {
		start.Self.AgentPod = p.uid
	}
	start.Guard.Fenced = g.post.Fenced || g.fired
	a := &agent{w: w, node: n, pod: p, standIn: standIn, watch: watch{behind: true}}
	a.core, n.agent, g.pod = core.NewAgent(a.now(), start), a, p
	a.wake = func() {
		if w.now == a.wakeAt && !a.dead && !a.hung {
			a.step()
		}
	}
	w.detail(n.name, "agent starts in %q: stand-in %t, disk %t, guard %+v", start.Self.AgentPod, standIn, start.Stored != nil, start.Guard)

	a.core.SetSelf(core.Self{NodeUID: n.uid, Zone: n.zone})
	if n.noBootHold {
		a.core.SetGaps([]core.Gap{{Reason: core.ReasonNoBootHold}})
	}
	w.after(w.upTo(300*ms), func() { a.input(a.checkItself) })
	if n.crashing {
		w.after(sec+w.upTo(sec), a.crash)
	}
	a.gossip()
	a.follow()
	a.step()
}

// faults are those that a script can give an agent.
var faults = []core.Reason{core.ReasonBadConfig, core.ReasonFenceUnavailable, core.ReasonGuardUnavailable}

func (a *agent) checkItself() {
	a.core.SetAirtight(!a.node.noDeadline)
	for _, reason := range faults {
		var problem string
		if reason == a.node.fault {
			problem = "the script says so"
		}
		a.core.SetFault(a.now(), reason, problem)
	}
}

func (a *agent) now() core.Instant { return a.node.clock.read(a.w.now) }

// input gives the core a piece of news, as soon as the process runs.
func (a *agent) input(news func()) {
	switch {
	case a.dead:
	case a.hung:
		a.backlog = append(a.backlog, news)
	default:
		news()
		a.step()
	}
}

func (a *agent) resume() {
	a.node.guard.stopped = false
	a.node.watchDeadline()
	backlog := a.backlog
	a.hung, a.backlog = false, nil
	for _, news := range backlog {
		a.input(news)
	}
	a.input(func() {})
}

func (a *agent) stepAfterPacket() {
	post, t := &a.node.guard.post, &a.node.settings.Timing
	if !a.w.lazy || post.Armed && !post.Fenced && post.Deadline.Since(a.now()) < t.Term-t.Suspect {
		a.step()
	}
}

func (a *agent) step() {
	n, g := a.node, &a.node.guard
	a.core.SetDemands(a.now(), core.Demands{Restraint: a.restraint(), Request: a.ordered})
	if a.ping(); a.w.aligned {
		a.core.Align(a.now(), wallEpoch+a.w.now+n.wall)
	}
	t := &n.settings.Timing
	n.hadShortMargin = n.hadShortMargin || t.Margin < t.Drift()+core.TimeToStop
	out := a.core.Step(a.now())
	n.watchDeadline()
	if g.fired && !out.Guard.Fenced {
		a.core.GuardFenced(a.now())
		a.step()
		a.carryOut(&out)
		return
	}
	if out.Guard.Fenced && !g.post.Fenced {
		a.w.checkFence(n)
	}
	g.post, g.order, g.onExpiry, g.fired = out.Guard, out.Order, out.OnExpiry, false
	g.handover, g.postedAt = out.Handover, a.now()
	n.postLapse(out.Lapse)
	a.w.checkGate(n)
	n.fence.enforce(n, out.Order, a)
	n.watchDeadline()
	a.carryOut(&out)

	if out.Exit {
		a.exit()
	} else if at := max(n.clock.when(out.Wake), a.w.now+1); a.wakeAt <= a.w.now || at < a.wakeAt {
		a.wakeAt = at
		a.w.agenda.push(at, a.wake)
	}
}

// terminate is SIGTERM, and after the grace period SIGKILL.
func (a *agent) terminate(grace time.Duration) {
	if !a.signalled {
		a.signalled = true
		a.w.after(grace, a.crash)
		a.input(func() { a.core.Signal(a.now()) })
	}
}

func (a *agent) crash() {
	if !a.dead {
		a.node.guard.crashes = append(a.node.guard.crashes, a.w.now)
		a.exit()
	}
}

func (a *agent) exit() {
	if !a.dead {
		a.w.detail(a.node.name, "agent exits")
		a.end()
		a.node.replaceAgent()
	}
}

func (a *agent) end() {
	a.abandonSave()
	a.dead, a.node.agent = true, nil
}
