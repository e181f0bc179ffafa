package core

import (
	"slices"
	"time"
)

// This file moves the pods of a machine that shuts down (rule 24). The node stays armed, so
// whatever goes wrong from here on ends as a pulled plug does.

// farewellTimeout is how long an agent that has fenced for a shutdown waits for the release.
// Its pod ends with it, and nothing is released after that (rule 15).
const farewellTimeout = 5 * time.Second

// departure is what a stopping agent knows of its machine's fate.
type departure struct {
	// asked and answered are about Output.ReadMachine, and shutdown is the answer.
	asked, answered, shutdown bool
	// outdated means that the answer under way may be older than the end of the agent's pod.
	outdated bool
	// draining and drained are about Output.Drain.
	draining, drained bool
	drainedAt         Instant
}

// ReadMachine answers Output.ReadMachine. A machine that cannot say is not shutting down.
func (a *Agent) ReadMachine(shutdown bool) {
	d := &a.life.departure
	if d.outdated && !shutdown {
		*d = departure{}
		return
	}
	d.answered, d.shutdown = true, shutdown
	if shutdown {
		a.emit(Event{Kind: EventShutdown})
	}
}

// askAgain drops a no, since a shutdown that has begun meanwhile may be what has ended the agent's pod.
func (d *departure) askAgain() {
	switch {
	case !d.answered:
		d.outdated = d.asked
	case !d.shutdown:
		*d = departure{}
	}
}

// Drained answers Output.Drain.
func (a *Agent) Drained() { a.life.departure.drained = true }

// leavesPods reports whether the machine is shutting down under pods that a release would move.
func (a *Agent) leavesPods() bool {
	toMove := func(p Pod) bool { return p.releasable() && !p.Finished }
	return a.life.departure.shutdown && slices.ContainsFunc(a.orders.pods, toMove)
}

// staysArmedToTheEnd reports whether a stopping agent must not disarm, or not yet.
func (a *Agent) staysArmedToTheEnd() bool {
	return a.offer.Armed && (!a.life.departure.answered || a.leavesPods())
}

// fenceForShutdown fences the node once its pods have ended by themselves, and a write has
// committed since. Only a write can end this fence, and one of those pods may have served a
// webhook without which none commits.
func (a *Agent) fenceForShutdown(now Instant) {
	d := &a.life.departure
	if d.drained && d.drainedAt == 0 {
		d.drainedAt = now
	}
	if d.drained && !a.owesLastRenewal() && a.bond.Armed && a.standDown == "" {
		a.startFence(now, ReasonShutdown)
	}
}

func (a *Agent) owesLastRenewal() bool {
	return a.onPermit() && a.own.committedAt < a.life.departure.drainedAt
}

// askAboutShutdown makes the two requests.
func (a *Agent) askAboutShutdown(out *Output) {
	d := &a.life.departure
	if a.life.stopping && !d.asked {
		d.asked, out.ReadMachine = true, true
	}
	if d.draining || !a.onPermit() || !a.leavesPods() {
		return
	}
	d.draining, out.Drain = true, []PodUID{}
	for _, pod := range a.orders.pods {
		if a.orders.onExpiry.action(pod.UID) != Run {
			out.Drain = append(out.Drain, pod.UID)
		}
	}
}

// awaitsRelease reports whether a fenced agent should stay for its pods' release.
func (a *Agent) awaitsRelease(now Instant) bool {
	lease := &a.own.lease
	done := lease.State == Revoked && !slices.ContainsFunc(lease.Released, func(p ReleasedPod) bool { return !p.Deleted })
	return a.fence.reason == ReasonShutdown && !done && now.Since(a.fence.since) < farewellTimeout
}
