package core

import "slices"

// forgiveHoldDowns is how many hold-downs a node must run without a fence for
// its count of fences to start again.
const forgiveHoldDowns = 10

// episode is one fence, from its verdict until the node resumes.
type episode struct {
	reason Reason
	since  Instant
	// orphaned means that the Lease vanished meanwhile. It may have listed released
	// pods, so the node waits for a new revocation before it resumes (rule 16).
	orphaned bool
	// unverified is since when the fence has not been verified.
	unverified spell
	// verified and incomplete say what has been told of it.
	verified, incomplete bool
}

func (a *Agent) fenced() bool { return a.fence.reason != "" }

// permitEnd is the end of the permit. The term is applied here, not when the
// permit is extended, so that sending a shorter one takes effect at once (rule 3).
func (a *Agent) permitEnd() Instant {
	if a.bond.Armed {
		return a.extendedAt.Add(a.bond.Timing.Term)
	}
	return a.extendedAt.Add(a.settings.Timing.Term)
}

// expire fences the node if its permit has run out. It runs before anything
// that could extend the permit, so a permit never has a gap.
func (a *Agent) expire(now Instant) {
	if a.bond.Armed && now >= a.permitEnd() {
		a.startFence(now, ReasonIsolated)
	}
}

// countGrants extends the permit as far as every jury that binds the node allows.
func (a *Agent) countGrants() {
	if !a.bond.Armed {
		a.extendedAt = max(a.extendedAt, a.panel.grantedAt(a.offer.Jury))
		return
	}
	granted := Instant(forever)
	for _, jury := range a.bond.Juries {
		granted = min(granted, a.panel.grantedAt(jury))
	}
	// Zero is no grant at all. Soon after boot, extendedAt can be before it.
	if granted != 0 {
		a.extendedAt = max(a.extendedAt, granted)
	}
}

func (a *Agent) startFence(now Instant, reason Reason) {
	if a.fenced() {
		return
	}
	a.fence = episode{reason: reason, since: now}
	a.fences++
	a.stableSince = now
	// Only a write sent from now on may end this fence (rule 11).
	a.ledger.lifts = false
	a.tell(Event{Kind: EventFenced, Reason: reason})
}

func (a *Agent) endFence(now Instant) {
	a.tell(Event{Kind: EventResumed, Reason: a.fence.reason})
	if a.fence.reason == ReasonIsolated {
		// If this was a blackout, the others deserve time to come back (rule 17).
		a.health.restore(now)
	}
	a.fence, a.resumedAt = episode{}, now
}

// examine updates what the node knows of its own health.
func (a *Agent) examine(now Instant) {
	t, jury := a.pace(), a.offer.Jury
	if a.ledger.busy() && now.Since(a.ledger.sentAt) >= t.Suspect {
		a.health.failed(a.ledger.sentAt)
	}
	a.health.set(now, ailKubelet, a.health.kubelet.silent())
	a.health.set(now, ailGossip, now.Since(max(a.panel.answeredAt(jury), a.startedAt)) >= t.Suspect)

	// Jurors with the same trouble are evidence only since it began here.
	if since := a.health.ill[ailGossip]; since.lasted(now, t.Term) {
		alike := a.panel.count(jury, func(p *peer) bool {
			return p.trouble.Has(TroubleGossip) && p.troubleAt > Instant(since).Add(t.Term/2)
		})
		a.gossipLost = a.gossipLost || alike >= jury.Grants()
	}
	if a.health.well[ailGossip].lasted(now, t.Term) {
		a.gossipLost = false
	}

	if !a.fenced() && now.Since(a.resumedAt) > forgiveHoldDowns*t.HoldDown(a.fences) && a.settling() == "" {
		a.fences = 0
	}
}

// judge fences the node if it must, or notes that it would in a dry run.
func (a *Agent) judge(now Instant) {
	var verdict Reason
	switch {
	case a.fenced():
	case a.bond.Armed:
		if reason := a.oddOneOut(now); reason != "" {
			a.startFence(now, reason)
		}
	case a.rehearsing() && now >= a.permitEnd():
		verdict = ReasonIsolated
	case a.rehearsing():
		verdict = a.oddOneOut(now)
	}
	if verdict != "" && a.wouldFence == "" {
		a.tell(Event{Kind: EventWouldFence, Reason: verdict})
	}
	a.wouldFence = verdict
}

// rehearsing reports whether only the dry run keeps the node from being armed.
func (a *Agent) rehearsing() bool {
	return a.settings.DryRun && a.extendedAt != 0 && len(a.offer.Jury) >= a.minJury() && !a.gossipLost
}

// oddOneOut returns the reason to fence for an ailment which as many jurors as
// it takes to release the node are known not to have.
func (a *Agent) oddOneOut(now Instant) Reason {
	t, jury := a.pace(), a.offer.Jury
	for ail, since := range a.health.ill {
		if since == 0 || ailment(ail) != ailAPI && !a.health.writable() {
			continue
		}
		q := inquiry{since: Instant(since), lastSeen: now}
		switch ailment(ail) {
		case ailAPI:
			q.wait, q.proofAfter, q.lastSeen, q.sampled = t.Grace, t.Grace, a.health.failedAt, true
		case ailGossip:
			q.wait, q.proofAfter = t.Term, t.Term
		default:
			// Kubelets renew too rarely to give proof at the very end of the wait.
			q.wait, q.lastSeen = KubeletSilence, a.health.kubelet.lastSeen
		}
		if a.panel.count(jury, func(p *peer) bool { return p.alibis[ail].covers(q) }) >= jury.Votes() {
			return ailmentTable[ail].reason
		}
	}
	return ""
}

// watchFence tells of the fence's verification, or of its absence.
func (a *Agent) watchFence(now Instant) {
	if !a.fenced() {
		return
	}
	f, verified := &a.fence, a.holds.verified()
	f.unverified.set(now, !verified)
	incomplete := f.unverified.lasted(now, a.pace().Term)
	if verified && !f.verified {
		a.tell(Event{Kind: EventVerified, Reason: f.reason})
	}
	if incomplete && !f.incomplete {
		a.tell(Event{Kind: EventIncomplete, Reason: f.reason})
	}
	f.verified, f.incomplete = (f.verified || verified) && !incomplete, incomplete
}

// mayResume reports whether the fenced node's next write may end the fence.
//
// A node that merely ran out of permit resumes as soon as it can write. If it is
// still the odd one out it will fence again, but after a blackout it is not, and
// writing Fenced would have its pods released for nothing (rule 17).
func (a *Agent) mayResume(now Instant) bool {
	lease := &a.ledger.lease
	if a.fence.orphaned || lease.State == Revoked && !a.releasedAreGone() {
		return false
	}
	if a.settings.DryRun {
		return true
	}
	if a.requested || a.fence.reason == ReasonKubeletSilent && !a.kubeletLive() {
		return false
	}
	if a.fence.reason == ReasonMajorityLost || lease.State.stopped() {
		heard := now.Since(a.panel.answeredAt(a.offer.Jury)) < a.pace().Suspect
		return heard || a.gossipLost || len(a.offer.Jury) < a.minJury()
	}
	return true
}

// releasedAreGone reports whether the node may leave Revoked (rule 12). It trusts
// the controller's word that a pod is deleted, not its own view of the API,
// which may never have shown the pod.
func (a *Agent) releasedAreGone() bool {
	lingers := func(p ReleasedPod) bool { return !p.Deleted || slices.Contains(a.holds.progress.Present, p.UID) }
	return a.holds.current() && !slices.ContainsFunc(a.ledger.lease.Released, lingers) &&
		a.disk.holds(func(s *Stored) bool { return subset(a.holds.banned, s.Banned) })
}

// kubeletLive reports whether the kubelet has renewed since the last fence began.
func (a *Agent) kubeletLive() bool {
	return a.health.kubelet.renewedAfter >= a.stableSince && a.health.ill[ailKubelet] == 0
}

// settling is what keeps a node that has resumed from being readmitted.
func (a *Agent) settling() Reason {
	switch {
	case len(a.holds.progress.Stuck) > 0:
		return ReasonSealed
	case a.holds.leftovers() || len(a.holds.spent()) > 0:
		return ReasonLeftovers
	case a.fences > 0 && !a.kubeletLive():
		return ReasonKubeletSilent
	}
	return ""
}

// orphan handles a Lease that vanished while the node was fenced. Any pod that
// could have been released under it is taken to have been.
func (a *Agent) orphan(now Instant) {
	a.fence.orphaned = true
	for _, pod := range a.holds.pods {
		if pod.movable() && a.holds.order.action(pod.UID) != Run {
			a.holds.ban(now, pod.UID)
		}
	}
}

// reconcileOrphan ends the orphanhood once the new Lease has been revoked, and no
// pod is left on the node that the API does not know.
func (a *Agent) reconcileOrphan() {
	h := &a.holds
	if a.fence.orphaned && a.ledger.lease.State == Revoked && h.synced && h.current() &&
		!slices.ContainsFunc(h.progress.Present, func(uid PodUID) bool { return !h.known(uid) }) {
		a.fence.orphaned = false
	}
}
