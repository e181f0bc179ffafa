package core

import "slices"

// This file ends a fence. It decides when the node has a permit again (rules 11 and 21),
// and whether its paused pods go on or restart (rule 22).

// comeback is how far a fenced node has got on its way back.
type comeback struct {
	// permittedAt is when the request was sent that has given it a permit again, and
	// answeredAt is when the answer came.
	permittedAt, answeredAt Instant
	// asked means that its last heartbeats asked for the grants that end a fence.
	asked bool
	// outdated means that the cluster may have gone on without its paused pods, so they are killed.
	outdated bool
	// alone means that its jurors did not share the trouble.
	alone bool
	// dormant means that grants could have ended the fence before a reboot. They can again once the
	// API has answered for as long as the boot hold demands.
	dormant  bool
	answered onset
}

// lapsed reports whether the reason for a fence is only that the permit ran out.
func (r Reason) lapsed() bool { return r == ReasonIsolated || r == ReasonStarved }

// mayResume reports whether the fenced node wants a permit again.
//
// A node that merely ran out of permit always does. If it is still the odd one out it will
// fence again, but after a blackout it is not, and writing Fenced would have its pods
// released for nothing (rule 17).
func (a *Agent) mayResume(now Instant) bool {
	lease := &a.own.lease
	switch {
	case a.fence.orphaned, a.life.departure.shutdown, lease.State == Revoked && !a.releasedAreGone():
		return false
	case a.settings.DryRun:
		return true
	case a.requested, a.fence.reason == ReasonKubeletSilent && !a.kubeletLive():
		return false
	case a.fence.reason == ReasonMajorityLost || lease.State.stopped():
		// The node needs its jury back, unless it is going to disarm for lack of one.
		heard := now.Since(a.peers.answeredAt(a.offer.Jury)) < a.timing().Suspect
		return heard || a.gossipLost || len(a.offer.Jury) < a.minJury()
	}
	return true
}

// releasedAreGone reports whether the node may leave Revoked (rule 12). It trusts
// the controller's word that a pod is deleted, not its own view of the API,
// which may never have shown the pod.
func (a *Agent) releasedAreGone() bool {
	lingers := func(p ReleasedPod) bool { return !p.Deleted || slices.Contains(a.orders.progress.Present, p.UID) }
	return a.orders.current() && !slices.ContainsFunc(a.own.lease.Released, lingers) &&
		a.disk.guarantees(func(s *Stored) bool { return subset(a.orders.banned, s.Banned) })
}

// needWrite makes sure that only a write which is sent from now on ends the fence.
func (a *Agent) needWrite() {
	a.own.resumable, a.own.lifts, a.fence.dormant, a.fence.permittedAt = false, false, false, 0
}

// permitAgain notes that a request which was sent then allows the fence to end.
func (a *Agent) permitAgain(now, sent Instant) {
	f := &a.fence
	if !a.stillPermits(now, sent) {
		return
	}
	if !a.permittedAgain(now) {
		// The next heartbeats go out at once, to find out whether the jurors shared the trouble.
		f.answeredAt, a.rhythm.due = now, true
	}
	f.permittedAt = max(f.permittedAt, sent)
}

func (a *Agent) permittedAgain(now Instant) bool { return a.stillPermits(now, a.fence.permittedAt) }

func (a *Agent) stillPermits(now, sent Instant) bool {
	return sent != 0 && (!a.bond.Armed || now.Since(sent) < a.bond.Timing.Term)
}

// asksToResume reports whether the fenced node's heartbeats ask for grants. They do so only
// when enough jurors have just said that they would give them. Grants that the node cannot
// hear, or too few of them, would do nothing but keep those jurors from voting.
func (a *Agent) asksToResume(now Instant) bool {
	return a.fenced() && a.bond.Armed && a.mayResume(now) && a.juriesAreWilling(now)
}

// juriesAreWilling reports whether grants may stand in for a write, as far as the node and
// enough of each jury know.
func (a *Agent) juriesAreWilling(now Instant) bool {
	if !a.own.resumable {
		return false
	}
	return !slices.ContainsFunc(a.bond.Juries, func(jury Jury) bool {
		return now.Since(a.peers.quorumAt(jury, func(p *peer) Instant { return p.willing })) >= a.timing().Suspect
	})
}

// weighAbsence finds out whether the cluster may have gone on without the node's paused
// pods. A frozen leader cannot step down, and if it thawed it would still take itself for one.
func (a *Agent) weighAbsence(now Instant) {
	if !a.fenced() {
		return
	}
	f, jury := &a.fence, a.offer.Jury
	toldSo := a.peers.count(jury, func(p *peer) bool { return p.sawRevoked && p.answered >= f.since }) >= jury.Votes()
	if a.own.lease.State == Revoked || f.orphaned || toldSo {
		f.alone = true
		a.outdate(ReasonRevoked)
	}
	if !a.permittedAgain(now) {
		return
	}
	v := a.canvass(now)
	f.alone = f.alone || v.unshared >= jury.Votes()
	if v.missed >= jury.Votes() {
		a.outdate(ReasonLongAbsence)
	}
}

func (a *Agent) outdate(why Reason) {
	if !a.fence.outdated && a.orders.pausesAny() {
		a.emit(Event{Kind: EventPauseEnded, Reason: why})
	}
	a.fence.outdated = true
}

// canvass counts the jurors that answer now. Of those, unshared did not have the node's
// trouble, and missed were without the node for long enough to release it.
type canvass struct{ answered, unshared, missed int }

func (a *Agent) canvass(now Instant) (v canvass) {
	t, f := a.timing(), &a.fence
	for _, seat := range a.offer.Jury {
		p := a.peers.find(seat.Node)
		if p == nil || p.answered < f.since || now.Since(p.answered) >= t.Suspect {
			continue
		}
		if v.answered++; p.steadySince == 0 {
			continue
		}
		// After trouble of its own a juror gives the others a head start (rule 17).
		missedFrom := p.steadySince.Add(t.Grace)
		steadyThroughout := p.steadySince <= f.since.Add(-t.Term)
		if steadyThroughout {
			missedFrom = f.since
		}
		missed := f.answeredAt.Since(missedFrom) > t.wait()
		if missed {
			v.missed++
		}
		if missed || steadyThroughout {
			v.unshared++
		}
	}
	return v
}

// canvassed reports whether the jurors that have not answered could not change the
// outcome, or have had their time.
func (a *Agent) canvassed(now Instant, v canvass) bool {
	jury := a.offer.Jury
	settled := func(count int) bool { return count >= jury.Votes() || v.answered-count >= jury.Grants() }
	return settled(v.missed) && settled(v.unshared) || now.Since(a.fence.answeredAt) >= a.timing().Suspect
}

// resume ends the fence once the node has a permit again, and has killed what must not thaw.
func (a *Agent) resume(now Instant) {
	if !a.fenced() {
		return
	}
	f := &a.fence
	if !a.mayResume(now) {
		a.needWrite()
		return
	}
	if !a.permittedAgain(now) {
		a.rhythm.due = a.rhythm.due || !f.asked && a.asksToResume(now)
		return
	}
	if killed := a.orders.current() || !f.outdated; killed && a.canvassed(now, a.canvass(now)) {
		a.endFence(now)
	}
}

func (a *Agent) endFence(now Instant) {
	a.emit(Event{Kind: EventResumed, Reason: a.fence.reason})
	if a.fence.reason.lapsed() {
		// If this was a blackout, the others deserve time to come back (rule 17).
		a.health.restore(now)
	}
	a.fences = a.recentFences()
	a.fence, a.resumedAt = fenceState{}, now
}

// recentFences counts the fences that lengthen the node's hold-down. A permit that ran out
// counts only once it is known that the trouble was the node's own.
func (a *Agent) recentFences() int {
	if a.fence.reason.lapsed() && a.fence.alone {
		return a.fences + 1
	}
	return a.fences
}

// settling is what keeps a node that has resumed from being readmitted.
func (a *Agent) settling() Reason {
	switch {
	case len(a.orders.progress.Stuck) > 0:
		return ReasonSealed
	case a.orders.leftovers() || len(a.orders.spent()) > 0:
		return ReasonLeftovers
	case a.recentFences() > 0 && !a.kubeletLive():
		return ReasonKubeletSilent
	}
	return ""
}

// orphan handles a Lease that vanished during a fence or the boot hold. Any pod that
// could have been released under it is taken to have been.
func (a *Agent) orphan(now Instant) {
	a.startFence(now, ReasonRevoked)
	a.fence.orphaned = true
	a.banReplaceable(now)
}

// banReplaceable bans the stopped pods that a revocation could list.
func (a *Agent) banReplaceable(now Instant) {
	for _, pod := range a.orders.pods {
		if pod.movable() && !pod.Tied && a.orders.order.action(pod.UID) != Run {
			a.orders.ban(now, pod.UID)
		}
	}
}

// reconcileOrphan lets a node whose Lease vanished resume again. The new Lease must have
// been revoked, and the API must know every pod that is left on the node.
func (a *Agent) reconcileOrphan() {
	h := &a.orders
	if a.fence.orphaned && a.own.lease.State == Revoked && h.synced && h.current() &&
		!slices.ContainsFunc(h.progress.Present, func(uid PodUID) bool { return !h.known(uid) }) {
		a.fence.orphaned = false
	}
}
