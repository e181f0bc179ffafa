package core

import (
	"slices"
	"time"
)

// This file is the node's half of the argument. An armed node runs its pods only until its
// permit ends, and only a grant from its jury or an acknowledged write extends the permit
// (rules 1 to 3). When it ends the node fences, and says so in its Lease (rules 11 and 12).
// resume.go ends the fence.

// onPermit reports whether the node runs its pods, and must fence if its permit ends.
func (a *Agent) onPermit() bool { return a.bond.Armed && !a.fenced() }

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
	a.noteRunning(now)
	if a.bond.Armed && now >= a.permitEnd() {
		a.lapse(now)
	}
}

// noteRunning adds up how much of the present permit the agent has spent without running.
func (a *Agent) noteRunning(now Instant) {
	t := a.timing()
	if now.Since(a.extendedAt) < t.Suspect {
		a.stalled = 0
	} else if a.ranAt != 0 {
		a.stalled += max(min(now, a.permitEnd()).Since(a.ranAt)-t.Heartbeat, 0)
	}
	a.ranAt = now
}

// lapse fences the node for lack of a permit. An agent that ran too little to notice a lack of
// grants and to ask again has no cause to blame the network.
func (a *Agent) lapse(now Instant) {
	if a.fenced() {
		return
	}
	reason := ReasonIsolated
	if t := a.timing(); t.Term-a.stalled < t.Suspect+t.Heartbeat {
		reason = ReasonStarved
	}
	a.startFence(now, reason)
	// The guard stopped the pods when the permit ended, however late the agent finds out.
	if end := a.permitEnd(); end > 0 {
		a.fence.since = min(now, end)
	}
}

// heartbeats asks each juror and candidate for a grant. It names only a revision that is
// known to be committed (rule 2).
func (a *Agent) heartbeats(now Instant) []Outgoing {
	wouldBeArmed := a.armedButForDryRun() && a.wouldFence == ""
	a.fence.asked, a.fence.told = a.asksToResume(now), a.hasStopped()
	h := Heartbeat{
		Node:      a.self.Node,
		Echo:      Echo{a.epoch, now},
		Committed: a.own.committed,
		Fence:     a.fence.reason,
		Resume:    a.fence.asked,
		Stopped:   a.fence.told,
		Booting:   a.orders.boot.on,
		Armed:     a.bond.Armed || wouldBeArmed,
		Trouble:   a.health.trouble(),
		Suspect:   a.timing().Suspect,
	}
	beats := make([]Outgoing, len(a.peers.list))
	for i, peer := range a.peers.list {
		_, offered := a.offer.Jury.seat(peer.Node)
		h.Named = offered || seatedInAny(peer.Node, a.bond.Juries)
		beats[i] = Outgoing{To: peer.Node, Heartbeat: h}
	}
	return beats
}

// Reply takes in a juror's answer.
func (a *Agent) Reply(now Instant, r Reply) {
	peer := a.peers.find(r.Node)
	if peer == nil || r.Echo.Epoch != a.epoch || r.Echo.Sent < a.startedAt || r.Echo.Sent > a.rhythm.last {
		return
	}
	a.expire(now)
	peer.replied(now, r, a.timing())
	a.countGrants(now)
	a.own.pass(r.Ahead)
}

// countGrants extends the permit as far as every jury that binds the node allows.
func (a *Agent) countGrants(now Instant) {
	if !a.bond.Armed {
		a.extendedAt = max(a.extendedAt, a.peers.grantedAt(a.offer.Jury))
		return
	}
	granted := Instant(forever)
	for _, jury := range a.bond.Juries {
		granted = min(granted, a.peers.grantedAt(jury))
	}
	// Zero is no grant at all. Soon after boot, extendedAt can be before it.
	if granted != 0 {
		a.extendedAt = max(a.extendedAt, granted)
	}
	if a.fenced() && a.own.resumable && granted > a.fence.since { // rule 21
		a.permitAgain(now, granted)
	}
}

// lacksGrants reports whether grants have stopped coming, so that the permit needs a write.
func (a *Agent) lacksGrants(now Instant) bool {
	return (a.onPermit() || a.armedButForDryRun()) && now.Since(a.extendedAt) >= a.timing().Suspect
}

// makeOffer works out what the node would like to promise, and promises it once
// a restarted agent would keep to it. Renewals never wait for the disk: they
// repeat the previous offer until then.
func (a *Agent) makeOffer(now Instant, jury Jury) {
	a.standDown = a.standDownReason(now, jury)
	a.wanted = Offer{Armed: a.standDown == "", Jury: jury, Spared: a.orders.exempt}
	held := a.fenced() && !a.mayResume(now)
	a.wanted.Armed, a.wanted.Fenceable = a.wanted.Armed || held, a.orders.promises(held)
	a.wanted.Timing = a.offeredTiming(a.wanted.Fenceable)
	// A shorter term applies to the permit in hand, which may be too old for it.
	tooOld := a.onPermit() && a.wanted.Timing.Term < a.bond.Timing.Term &&
		now.Since(a.extendedAt) >= a.wanted.Timing.Suspect
	if a.wanted.Armed && tooOld {
		return
	}
	if a.disk.guarantees(func(s *Stored) bool { return s.Bond.covers(a.wanted) }) { // rule 3
		a.offer = a.wanted
	}
}

// renew starts the next request on the node's own Lease, if one is due.
func (a *Agent) renew(now Instant, out *Output) {
	l, t := &a.own, a.timing()
	if l.busy() || a.life.abandoned || now < l.retryAt {
		return
	}
	// A fenced node looks out for its revocation, and for the controller's progress.
	lookOut := a.fenced() && l.settled && now.Since(max(l.readAt, l.committedAt)) >= t.Suspect
	if l.stale || lookOut {
		l.startRead(now)
		out.Reads = append(out.Reads, a.self.Node)
		return
	}
	record, lifts := a.draft(now)
	if record.Held {
		a.needWrite()
	}
	needed := lifts && !a.permittedAgain(now)
	if due := needed || a.writeIsDue(now, record, out); !due || !a.mayWrite(&record) {
		return
	}

	if offer := record.offer(); offer.Armed {
		// Nobody can release a node before seeing this write and waiting out its term
		// (rule 9), so a node that was not bound starts with a whole permit. For the
		// same reason any longer allowance ends here.
		if !a.bond.Armed || a.extendedAt > now {
			a.extendedAt = now
		}
		if !a.bond.Armed {
			a.health.restartWaits(now)
		}
		a.bond = a.bond.with(offer)
	}
	a.health.attempt(now)
	out.Write, out.WriteTimeout = l.startWrite(now, record, lifts), t.Grace
	if a.health.patient {
		out.WriteTimeout = max(t.Grace, SlowWrite)
	}
}

// writeIsDue reports whether there is a reason to write the record now.
func (a *Agent) writeIsDue(now Instant, record Record, out *Output) bool {
	l, t := &a.own, a.timing()
	age := now.Since(l.committedAt)
	switch {
	case !l.settled || a.health.stuck != 0:
		return true // Only an acknowledged write shows what the Lease holds (rule 3).
	case a.routineDue(now, l.committedAt, t.Renewal, out) || a.lacksGrants(now) || a.owesLastRenewal():
		return true
	case age >= t.Suspect && a.fence.unverified != 0:
		return true // Frequent writes keep votes from releasing an unverified fence (rule 11).
	case age >= t.Suspect && a.mustShowAPIWorks(now):
		return true
	}
	// A node that waits only for its disk to arm has no news that is worth a write.
	arming := a.wanted.Armed && !a.offer.Armed && l.lease.State == Disarmed && !a.fenced()
	return !arming && a.hasNews(record)
}

// mayWrite reports whether the disk allows the record to be sent. Disarming is
// allowed whenever the node is not fenced: it is the way to fail open.
func (a *Agent) mayWrite(record *Record) bool {
	// The write hides that the Lease was lost, so a restarted agent must know (rule 16).
	if a.fence.orphaned && !a.disk.guarantees(func(s *Stored) bool { return s.Orphaned && subset(a.orders.banned, s.Banned) }) {
		return false
	}
	return record.State == Disarmed || a.disk.guarantees(func(s *Stored) bool { return s.Ceiling > a.own.issued })
}

// draft is the record that the node would write now, and whether that write
// would end its fence.
func (a *Agent) draft(now Instant) (record Record, lifts bool) {
	lease := &a.own.lease
	record = Record{
		Self:       a.self,
		State:      Armed,
		Timing:     a.offer.Timing,
		Jury:       a.offer.Jury,
		Spared:     union(a.offer.Spared, a.orders.spares()),
		WouldFence: a.wouldFence,
		Trouble:    a.health.trouble() &^ (TroubleAPI | TroubleRefused),
		KubeletAge: ageOf(now, a.health.kubelet.renewedAfter),
		Fences:     a.recentFences(),
		Priority:   topPriority(a.orders.pods),
		Juror:      a.juror.id,
		Reports:    a.reports(now),
		Outlook:    a.outlook(now, a.offer.Armed),
	}
	held := a.fenced() && !a.mayResume(now)
	record.Orphaned, record.Tied, record.APISteadyFor = a.fence.orphaned, a.orders.tied, a.apiSteadyFor(now)
	// A promise needs the disk, and taking it back does not.
	record.Fenceable = intersect(a.offer.Fenceable, a.orders.promises(held))
	record.Unfenceable, record.Stuck = a.orders.refusals(), a.orders.progress.Stuck
	switch {
	case a.own.missing:
		// A creation is conditional on nothing but absence, so it could commit long
		// after it was sent. It must promise nothing.
		record.State, record.Reason, record.Held, record.Fenceable = Disarmed, ReasonStarting, a.fenced(), nil
		return record, false
	case held:
		a.draftHeld(&record, lease)
		return record, false
	case !a.offer.Armed:
		record.State, record.Reason = Disarmed, a.standDown
		if a.standDown == "" {
			record.Reason = ReasonStarting
		}
		if a.standDown == a.life.unfit {
			record.Detail = a.life.detail
		}
	}
	// A replica may delete a spent pod at any later time, so its ban has to outlast a reboot.
	record.Settling, record.Spent = a.settling(), slices.DeleteFunc(a.orders.spent(), func(uid PodUID) bool {
		return !a.disk.guarantees(func(s *Stored) bool { return slices.Contains(s.Banned, uid) })
	})
	return record, a.fenced()
}

// draftHeld fills in the record of a node that stays fenced. Until the fence is
// verified the state stays Armed, and the node writes too often to be released
// by votes: it does not guess.
func (a *Agent) draftHeld(record *Record, lease *Lease) {
	record.Held, record.Reason, record.Incomplete = true, a.fence.reason, a.fence.incomplete
	if record.Incomplete {
		record.Detail = a.orders.progress.Problem
	}
	verified := a.orders.verified()
	// A pod that leaves this list may be released at once, so none does but one that has
	// stopped for good (rule 13). For the same reason, only a verified fence adds a promise.
	record.Spared = union(record.Spared, without(lease.Spared, without(a.orders.stopped, a.orders.progress.Unsafe)))
	if !verified {
		record.Fenceable = intersect(record.Fenceable, lease.Fenceable)
	} else {
		record.Fenceable = without(record.Fenceable, a.orders.progress.Unsafe)
	}
	verifiedByThisPod := lease.State == Fenced && lease.BootID == a.self.BootID && lease.AgentPod == a.self.AgentPod
	// Fenced needs no votes, so a restarted agent must not resume on grants after it (rule 21).
	needsWrite := a.disk.guarantees(func(s *Stored) bool { return !s.Resumable })
	switch {
	case lease.State == Revoked:
		record.State, record.Released = Revoked, lease.Released
		if !verified {
			// The controller releases only from the boot and agent pod that the Lease names (rule 15).
			record.BootID, record.NodeUID, record.AgentPod = lease.BootID, lease.NodeUID, lease.AgentPod
		}
	case verified && needsWrite, verifiedByThisPod && !a.fence.incomplete:
		record.State = Fenced
	}
}

// Wrote reports how Output.Write ended. When it committed, uid and version are
// those of the stored Lease.
func (a *Agent) Wrote(now Instant, outcome Outcome, uid LeaseUID, version string) {
	l := &a.own
	if l.write == nil {
		return
	}
	a.expire(now)
	lease, before := *l.write, l.lease.Record
	sent := l.finish()
	a.health.wroteIn(now.Since(sent), outcome, a.timing())
	switch outcome {
	case OK:
	case Conflict, Missing:
		l.stale = true
		return
	default:
		// A write that timed out may have committed, and then only a read can show that
		// before grace is over. A node whose pods wait for a write has no time for one.
		timedOut := outcome == Failed && now.Since(sent) >= a.timing().Grace
		if timedOut && !a.fenced() && !a.lacksGrants(now) {
			l.stale = true
		}
		a.noteFailure(sent, now, outcome)
		return
	}

	lease.UID, lease.Version = uid, version
	l.acknowledged(sent, lease)
	a.health.committed(now, a.timing().Term)
	// An agent that has just given up on the API goes back to disarming by a write.
	a.juror.recovering, a.life.abandoned = false, false
	a.bond = Bond{}.with(lease.offer())
	a.extendedAt = max(a.extendedAt, sent) // rule 1
	a.endBootHold(now, sent)
	l.resumable = l.resumable || l.lifts || !a.fenced()
	if l.lifts && a.fenced() {
		a.permitAgain(now, sent)
	}
	a.announceWrite(&before, &lease.Record)
}

// noteFailure handles a request on the node's own Lease that failed or was refused.
// A node whose pods do not depend on the next attempt backs off, to spare an API
// that is already in trouble.
func (a *Agent) noteFailure(sent, now Instant, outcome Outcome) {
	t := a.timing()
	if outcome == Refused {
		a.health.stuck.set(sent, true)
		a.health.answered(now, true)
	} else {
		a.health.failed(sent)
	}
	var pause time.Duration
	if !a.lacksGrants(now) {
		pause = min(now.Since(Instant(a.health.stuck))/2, t.Suspect)
	}
	a.own.retryAt = sent.Add(max(pause, t.Heartbeat))
}

// readOwn takes in the node's own Lease.
func (a *Agent) readOwn(now Instant, outcome Outcome, lease Lease) {
	l := &a.own
	if !l.busy() || l.write != nil {
		return
	}
	sent := l.finish()
	switch outcome {
	case OK:
	case Missing:
		lease = Lease{}
	case Unreadable:
		lease.Record = Record{}
	default:
		a.noteFailure(sent, now, outcome)
		return
	}
	a.expire(now)
	replaced := l.uid() != "" && l.uid() != lease.UID
	// An agent that has lost its disk learns from the new Lease that an earlier one was lost.
	lostBefore := lease.Orphaned && a.juror.recovering
	lost := replaced || lostBefore || outcome != OK
	if held := a.fenced() || a.orders.boot.on; lost && held && !l.missing {
		a.orphan(now)
	}
	if outcome == OK && lease.UID == l.lease.UID && lease.Renewed > l.lease.Renewed {
		// An earlier write did commit, and only its answer was lost.
		a.health.answered(now, false)
	}
	wentBack := l.committed.after(lease.Stamp()) || lease.Outlook.Has(ReasonRestored)
	if outcome == OK && wentBack {
		l.restored = lease.UID
	}
	if a.juror.recovering {
		// The bans went with the disk, and a replica may still be about to delete these pods.
		a.orders.ban(now, lease.Spent...)
	}
	l.found(lease)
	a.juror.adopt(now, &lease.Record, a.timing().Suspect)

	if outcome == OK && lease.State.stopped() && !a.fenced() {
		a.startFence(now, ReasonRevoked)
	}
	for _, pod := range lease.Released {
		a.orders.ban(now, pod.UID)
	}
}

// fenceState is the state of one fence, from its verdict until the node resumes.
type fenceState struct {
	reason Reason
	since  Instant
	// orphaned means that the Lease vanished meanwhile. It may have listed released
	// pods, so the node waits for a new revocation before it resumes (rule 16).
	orphaned bool
	// unverified is since when the fence has not been verified.
	unverified onset
	// verified and incomplete say which of those two events has been emitted.
	verified, incomplete bool
	// told means that the last heartbeats said that the node has stopped.
	told bool
	comeback
}

func (a *Agent) fenced() bool { return a.fence.reason != "" }

func (a *Agent) startFence(now Instant, reason Reason) {
	if a.fenced() {
		return
	}
	a.fence = fenceState{reason: reason, since: now}
	a.stableSince = now
	// Only a request that is sent from now on may end this fence (rule 11).
	a.own.lifts = false
	if !reason.lapsed() {
		a.fences++
		a.needWrite()
	}
	a.emit(Event{Kind: EventFenced, Reason: reason})
}

// watchFence tells of the fence's verification, or of its absence.
func (a *Agent) watchFence(now Instant) {
	if !a.fenced() {
		return
	}
	f, verified := &a.fence, a.orders.verified()
	f.unverified.set(now, !verified)
	incomplete := f.unverified.lasted(now, a.timing().Term)
	if verified && !f.verified {
		a.emit(Event{Kind: EventVerified, Reason: f.reason})
	}
	if incomplete && !f.incomplete {
		a.emit(Event{Kind: EventIncomplete, Reason: f.reason})
	}
	f.verified, f.incomplete = (f.verified || verified) && !incomplete, incomplete
	a.rhythm.due = a.rhythm.due || !f.told && a.hasStopped()
}

// hasStopped reports whether a node that cannot write Fenced may say as much to its jurors (rule 27).
// Its pods never run again under the revision that it has committed, whatever becomes of this process.
func (a *Agent) hasStopped() bool {
	if a.fence.reason != ReasonLeaseLost || !a.orders.verified() {
		return false
	}
	onlyByWrite := !a.own.resumable && !a.fence.dormant
	return onlyByWrite && a.disk.guarantees(func(s *Stored) bool { return !s.Resumable })
}
