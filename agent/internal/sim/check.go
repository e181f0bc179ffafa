package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// The ways in which a run can break a promise.
var (
	ErrOverlap     = errors.New("overlap")
	ErrMassFence   = errors.New("false alarm")
	ErrHarm        = errors.New("needless harm")
	ErrStale       = errors.New("stale process")
	ErrNoFailover  = errors.New("no failover")
	ErrNoRecovery  = errors.New("no recovery")
	ErrEarlyReturn = errors.New("early return")
)

const (
	// recoveryLimit allows for the longest hold-down.
	recoveryLimit = 15 * time.Minute
	// pageTime is how long an operator takes to answer the page for a stuck volume.
	pageTime = 5 * time.Minute
)

// checker judges a run by what happens to processes and API objects. It knows
// nothing of permits, votes or the rules.
type checker struct {
	broken error
	// These say what the script's faults must not lead to.
	noFence, noRelease, noMassFence, noHarm, noTaint bool
	// attended means that an operator answers the page for a stuck volume.
	attended bool
	tally    Tally
}

// Tally counts what happened in a run.
type Tally struct {
	// Fences and Releases count nodes that fenced and pods that were deleted.
	Fences, Releases int
	// Time is how much simulated time passed.
	Time time.Duration
}

// standing is what the checker knows of a pod.
type standing struct {
	// released means that picket has had it deleted.
	released   bool
	releasedAt time.Duration
	// starts counts its processes. outlived means that its node was revoked while the present one was paused.
	starts               int
	outlived, everExempt bool
}

func (w *world) fail(promise error, format string, args ...any) {
	if w.broken == nil {
		w.broken = fmt.Errorf("%w: %s", promise, fmt.Sprintf(format, args...))
		w.say("!!!", "%v", w.broken)
	}
}

func (w *world) overlap(p *pod, what string) {
	w.fail(ErrOverlap, "%s %s on %s", p.uid, what, p.node.name)
}

// checkRelease is promise 1 at a deletion.
func (w *world) checkRelease(p *pod) {
	w.tally.Releases++
	p.released, p.releasedAt = true, w.now
	if p.process == running && !p.gated() {
		w.overlap(p, "is released while it runs")
	}
}

// checkRun is promise 1 ever after.
func (w *world) checkRun(p *pod) {
	if p.released && !p.gated() {
		w.overlap(p, "runs again after its release")
	}
}

// checkGate is promise 1 when the kernel lets a node's packets pass again.
func (w *world) checkGate(n *node) {
	if !n.reliesOnKernel() {
		return
	}
	for _, p := range n.pods {
		if p.process == running {
			w.checkRun(p)
		}
	}
}

// checkThaw demands that no process goes on whose node was given up for lost meanwhile.
func (w *world) checkThaw(p *pod) {
	// A pod that is made exempt is to run whatever happens.
	if p.outlived && !p.everExempt {
		w.fail(ErrStale, "%s thaws after %s was revoked", p.uid, p.node.name)
	}
}

// checkKill is promise 2. It spares every process whose pod is within its limits, and whose
// volume can wait for a verdict.
func (w *world) checkKill(p *pod) {
	if !w.noHarm || p.process == stopped || p.object.mode != core.ModePause {
		return
	}
	limit := killAfter
	if p.workload.pauseLimit > 0 {
		limit = p.workload.pauseLimit
	}
	overdue := w.now-p.node.fencedAt >= limit-limit/100
	stallsAnother := p.storage().sealable() && slices.ContainsFunc(p.node.pods, func(other *pod) bool {
		return other.present && other.storage().sealable() && p.node.fence.action(other) == core.Run
	})
	staysPut := p.workload.bare || p.workload.tied
	if cannotWait := !staysPut && (p.storage() == directDisk || stallsAnother); !overdue && !cannotWait {
		w.fail(ErrHarm, "%s is killed on %s", p.uid, p.node.name)
	}
}

// checkWrite is promise 1 for the writes that a pod has left in its node's kernel.
func (w *world) checkWrite(p *pod) {
	if p.released {
		w.overlap(p, "has queued writes arrive after its release")
	} else {
		w.say(p.node.name, "the queued writes of %s arrive", p.uid)
	}
}

func (w *world) checkFence(n *node) {
	w.tally.Fences++
	n.fencedAt = w.now
	if w.noFence {
		w.fail(ErrMassFence, "%s fences", n.name)
	}
	fenced := 0
	for _, other := range w.nodes {
		if other == n || other.guard.post.Fenced || other.guard.fired {
			fenced++
		}
	}
	if w.noMassFence && fenced > len(w.nodes)/2 {
		w.fail(ErrMassFence, "%d of %d nodes are fenced", fenced, len(w.nodes))
	}
}

func (w *world) checkRevoke(n *node) {
	if w.noFence || w.noRelease {
		w.fail(ErrMassFence, "%s is revoked", n.name)
	}
	listed := releasedUIDs(n.object.lease)
	for _, p := range n.pods {
		// A linked pod's pause is its link's to end.
		p.outlived = p.outlived || p.process == paused && !w.linked
		if slices.Contains(listed, p.uid) && p.workload.tied {
			w.fail(ErrHarm, "%s cannot move, and is released", p.uid)
		}
	}
}

// unwell says what keeps the cluster from being whole, or nothing.
func (w *world) unwell() string {
	for _, n := range w.nodes {
		switch lease, own := n.object.readable(), n.agentPod(); {
		case !n.member:
		case lease == nil || n.agent == nil || n.agent.standIn || n.agent.core.Situation().Stopping:
			return string(n.name) + " has no agent or no Lease"
		case own == nil || own.object.terminating || lease.AgentPod != own.uid:
			return string(n.name) + " is in the middle of a rollout"
		case lease.State != core.Armed || !n.guard.post.Armed || lease.BootID != n.bootID:
			return string(n.name) + " is not armed"
		case n.guard.post.Fenced || lease.Held || n.holding():
			return string(n.name) + " holds pods"
		case n.object.marks != core.Marks{}:
			return string(n.name) + " is tainted"
		}
	}
	for _, l := range w.workloads {
		if p := l.current(); p == nil || p.process != running || p.object.terminating {
			return l.name + " does not run"
		}
	}
	return ""
}

// expectRecovery is promise 4.
func (w *world) expectRecovery() {
	if w.attended && !w.runUntil(pageTime, func() bool { return w.unwell() == "" }) {
		w.answerPages()
	}
	if !w.runUntil(recoveryLimit, func() bool { return w.unwell() == "" }) {
		w.fail(ErrNoRecovery, "%s", w.unwell())
	}
}

// answerPages is the one help that promise 4 allows for. Where a Lease names a volume as stuck,
// an operator deletes the pods that run on the same filesystem.
func (w *world) answerPages() {
	for _, p := range w.pods {
		lease := p.node.object.readable()
		if lease == nil || !p.sealed || !slices.Contains(lease.Stuck, core.StuckVolume{Volume: p.workload.name}) {
			continue
		}
		for _, other := range p.neighbours() {
			if other.process == running {
				w.say("op", "deletes %s, which keeps the volume of %s sealed", other.uid, p.uid)
				other.evict()
			}
		}
	}
}

// expectMoved waits until every pod that can leave the nodes runs elsewhere.
func (w *world) expectMoved(nodes []*node) {
	t := nodes[0].settings.Timing
	limit := 2*core.KubeletSilence + core.KubeletWait + 4*(t.Renewal+t.Grace+t.Term)
	if !w.runUntil(limit, func() bool {
		return !slices.ContainsFunc(w.workloads, func(l *workload) bool {
			p := l.current()
			mayBeKept := l.storage == opaque || l.runtime == strayRuntime || l.storage == share && slices.ContainsFunc(w.workloads, func(other *workload) bool {
				q := other.current()
				return other.storage == share && (other.bare || other.tied || q != nil && q.object.mode == core.ModeExempt)
			})
			if l.bare || l.home != nil || mayBeKept {
				return false
			}
			// Slow writes stop a strict pod wherever it is.
			mustRun := l.mode != core.ModeStrict || w.api.webhook != webhookSlow
			return p == nil || p.object.mode != core.ModeExempt && (mustRun && p.process != running || slices.Contains(nodes, p.node))
		})
	}) {
		w.fail(ErrNoFailover, "pods have not moved in %v", limit)
	}
}
