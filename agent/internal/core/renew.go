package core

import (
	"slices"
	"time"
)

// standDownReason is why the node should not be armed, if there is a reason.
func (a *Agent) standDownReason(now Instant, jury Jury) Reason {
	switch {
	case a.stopping:
		return ReasonStopped
	case a.unfit != "" && (!a.offer.Armed || a.unfit != ReasonStarting && a.unfit != ReasonFenceUnavailable):
		// The fence is checked only before arming. Stopping pods needs no runtime,
		// and a node that loses its runtime has all the more need of it.
		return a.unfit
	case a.disk.failing():
		return ReasonDiskFailed
	case len(jury) < a.minJury():
		return ReasonNoJury
	case a.gossipLost:
		return ReasonGossipLost
	case a.settings.DryRun:
		return ReasonDryRun
	case a.offer.Armed:
		return ""
	case !a.holds.synced || a.docket.recovering:
		return ReasonStarting
	case now.Since(a.panel.grantedAt(jury)) >= a.pace().Suspect:
		return ReasonNoJury
	}
	return ""
}

// makeOffer works out what the node would like to promise, and promises it once
// a restarted agent would keep to it. Renewals never wait for the disk: they
// repeat the previous offer until then.
func (a *Agent) makeOffer(now Instant, jury Jury) {
	a.standDown = a.standDownReason(now, jury)
	a.wanted = Offer{Armed: a.standDown == "", Timing: a.settings.Timing, Jury: jury, Spared: a.holds.exempt}
	held := a.fenced() && !a.mayResume(now)
	a.wanted.Armed, a.wanted.Fenceable = a.wanted.Armed || held, a.holds.promises(held)
	// A shorter term applies to the permit in hand, which may be too old for it.
	tooOld := a.bond.Armed && !a.fenced() && a.wanted.Timing.Term < a.bond.Timing.Term &&
		now.Since(a.extendedAt) >= a.wanted.Timing.Suspect
	if a.wanted.Armed && tooOld || !a.disk.holds(func(s *Stored) bool { return s.Bond.covers(a.wanted) }) {
		return
	}
	a.offer = a.wanted
}

// draft is the record that the node would write now, and whether that write
// would end its fence.
func (a *Agent) draft(now Instant) (record Record, lifts bool) {
	lease := &a.ledger.lease
	record = Record{
		Self:       a.self,
		State:      Armed,
		Timing:     a.offer.Timing,
		Jury:       a.offer.Jury,
		Spared:     union(a.offer.Spared, a.holds.spares()),
		WouldFence: a.wouldFence,
		Trouble:    a.health.trouble() &^ (TroubleAPI | TroubleRefused),
		KubeletAge: ageOf(now, a.health.kubelet.renewedAfter),
		Fences:     a.fences,
		Priority:   topPriority(a.holds.pods),
		Juror:      a.docket.id,
		Reports:    a.reports(now),
		Outlook:    a.outlook(now, a.offer.Armed),
	}
	held := a.fenced() && !a.mayResume(now)
	// A promise needs the disk, and taking it back does not.
	record.Fenceable = intersect(a.offer.Fenceable, a.holds.promises(held))
	record.Unfenceable, record.Stuck = a.holds.refusals(), a.holds.progress.Stuck
	switch {
	case a.ledger.missing:
		// A creation is conditional on nothing but absence, so it could commit long
		// after it was sent. It must promise nothing.
		record.State, record.Reason, record.Held = Disarmed, ReasonStarting, a.fenced()
		return record, false
	case held:
		a.draftHeld(&record, lease)
		return record, false
	case !a.offer.Armed:
		record.State, record.Reason = Disarmed, a.standDown
		if a.standDown == "" {
			record.Reason = ReasonStarting
		}
		if a.standDown == a.unfit {
			record.Detail = a.unfitDetail
		}
	}
	record.Settling, record.Spent = a.settling(), a.holds.spent()
	return record, a.fenced()
}

// draftHeld fills in the record of a node that stays fenced. Until the fence is
// verified the state stays Armed, and the node writes too often to be released
// by votes: it does not guess.
func (a *Agent) draftHeld(record *Record, lease *Lease) {
	record.Held, record.Reason, record.Incomplete = true, a.fence.reason, a.fence.incomplete
	if record.Incomplete {
		record.Detail = a.holds.progress.Problem
	}
	verified := a.holds.verified()
	// A pod that leaves this list may be released at once, so none does but one that has
	// stopped for good (rule 13). For the same reason, only a verified fence adds a promise.
	record.Spared = union(record.Spared, without(lease.Spared, without(a.holds.stopped, a.holds.progress.Unsafe)))
	if !verified {
		record.Fenceable = intersect(record.Fenceable, lease.Fenceable)
	} else {
		record.Fenceable = without(record.Fenceable, a.holds.progress.Unsafe)
	}
	switch {
	case lease.State == Revoked:
		record.State, record.Released = Revoked, lease.Released
		if !verified {
			// The controller releases only from the boot and agent pod that the Lease names (rule 15).
			record.BootID, record.NodeUID, record.AgentPod = lease.BootID, lease.NodeUID, lease.AgentPod
		}
	case verified, lease.State == Fenced && lease.BootID == a.self.BootID && lease.AgentPod == a.self.AgentPod && !a.fence.incomplete:
		record.State = Fenced
	}
}

// renew starts the next request on the node's own Lease, if one is due.
func (a *Agent) renew(now Instant, out *Output) {
	l, t := &a.ledger, a.pace()
	if l.busy() || a.abandoned || now < l.retryAt {
		return
	}
	// A fenced node looks out for its revocation, and for the controller's progress.
	if l.stale || a.fenced() && l.settled && now.Since(max(l.readAt, l.committedAt)) >= t.Suspect {
		l.startRead(now)
		out.Reads = append(out.Reads, a.self.Node)
		return
	}
	record, lifts := a.draft(now)
	age := now.Since(l.committedAt)
	// A node that waits only for its disk to arm has no news that is worth a write.
	arming := a.wanted.Armed && !a.offer.Armed && l.lease.State == Disarmed && !a.fenced()
	due := !l.settled || a.health.stuck != 0 || lifts || age >= t.Renewal || a.starved(now) ||
		age >= t.Suspect && (a.fence.unverified != 0 || a.witnessing(now)) || !arming && a.hasNews(record)
	if !due || !a.mayWrite(&record) {
		return
	}

	if offer := record.offer(); offer.Armed {
		// Nobody can release a node before seeing this write and waiting out its term
		// (rule 9), so a node that was not bound starts with a whole permit. For the
		// same reason any longer allowance ends here.
		if !a.bond.Armed || a.extendedAt > now {
			a.extendedAt = now
		}
		a.bond = a.bond.with(offer)
	}
	a.health.attempt(now)
	out.Write = l.startWrite(now, record, lifts)
}

// starved reports whether grants have faltered, so that the permit needs a write.
func (a *Agent) starved(now Instant) bool {
	return (a.bond.Armed && !a.fenced() || a.rehearsing()) && now.Since(a.extendedAt) >= a.pace().Suspect
}

// mayWrite reports whether the disk allows the record to be sent. Disarming is
// allowed whenever the node is not fenced: it is the way to fail open.
func (a *Agent) mayWrite(record *Record) bool {
	// The write hides that the Lease was lost, so a restarted agent must know (rule 16).
	if a.fence.orphaned && !a.disk.holds(func(s *Stored) bool { return s.Orphaned && subset(a.holds.banned, s.Banned) }) {
		return false
	}
	return record.State == Disarmed || a.disk.holds(func(s *Stored) bool { return s.Ceiling > a.ledger.issued })
}

// sameNews reports whether two records differ only in what can wait for the next renewal.
func sameNews(a, b *Record) bool {
	return a.Self == b.Self && a.State == b.State && a.Reason == b.Reason && a.Detail == b.Detail &&
		a.offer().equal(b.offer()) && a.Held == b.Held && a.Incomplete == b.Incomplete &&
		a.WouldFence == b.WouldFence && a.Trouble == b.Trouble && a.Settling == b.Settling &&
		a.Juror == b.Juror && slices.Equal(a.Spent, b.Spent) && sameVolumeNews(a, b) &&
		newsIn(a.Reports, b) && newsIn(b.Reports, a)
}

// sameVolumeNews leaves out the words for people, which may change often, and which a Lease may clip.
func sameVolumeNews(a, b *Record) bool {
	return slices.EqualFunc(a.Unfenceable, b.Unfenceable, func(p, q UnfenceablePod) bool { return p.UID == q.UID && p.Reason == q.Reason }) &&
		slices.EqualFunc(a.Stuck, b.Stuck, func(v, w StuckVolume) bool { return v.Volume == w.Volume })
}

func newsIn(reports []Report, record *Record) bool {
	return !slices.ContainsFunc(reports, func(r Report) bool {
		other, _ := record.report(r.Node)
		return r.Reason != other.Reason || r.Vote != other.Vote
	})
}

// Wrote reports how Output.Write ended. When it committed, uid and version are
// those of the stored Lease.
func (a *Agent) Wrote(now Instant, outcome Outcome, uid LeaseUID, version string) {
	l := &a.ledger
	if l.write == nil {
		return
	}
	a.expire(now)
	lease, before := *l.write, l.lease.Record
	sent := l.finish()
	switch outcome {
	case OK:
	case Conflict, Missing:
		l.stale = true
		return
	default:
		// A write that timed out may have committed, and then only a read can show that
		// before grace is over. A node whose pods wait for a write has no time for one.
		l.stale = l.stale || outcome == Failed && now.Since(sent) >= a.pace().Grace && !a.fenced() && !a.starved(now)
		a.setback(sent, now, outcome)
		return
	}

	lease.UID, lease.Version = uid, version
	l.acknowledged(sent, lease)
	a.health.committed(now, a.pace().Term)
	a.docket.recovering = false
	a.bond = Bond{}.with(lease.offer())
	a.extendedAt = max(a.extendedAt, sent) // rule 1
	a.endBootHold(now, sent)
	if l.lifts && (!a.bond.Armed || now < a.permitEnd()) {
		a.endFence(now)
	}

	switch {
	case lease.State == Armed && before.State == Disarmed && !lease.Held:
		a.tell(Event{Kind: EventArmed})
	case lease.State == Disarmed && !lease.Held && (before.State != Disarmed || before.Reason != lease.Reason):
		a.tell(Event{Kind: EventDisarmed, Reason: lease.Reason})
	case lease.State != Disarmed && !slices.Equal(lease.Jury, before.Jury):
		a.tell(Event{Kind: EventJuryChanged})
	}
}

// setback handles a request on the node's own Lease that failed or was refused.
// A node whose pods do not depend on the next attempt backs off, to spare an API
// that is already in trouble.
func (a *Agent) setback(sent, now Instant, outcome Outcome) {
	t := a.pace()
	if outcome == Refused {
		a.health.stuck.set(sent, true)
		a.health.answered(now, true)
	} else {
		a.health.failed(sent)
	}
	var pause time.Duration
	if !a.starved(now) {
		pause = min(now.Since(Instant(a.health.stuck))/2, t.Suspect)
	}
	a.ledger.retryAt = sent.Add(max(pause, t.Heartbeat))
}

// readOwn takes in the node's own Lease.
func (a *Agent) readOwn(now Instant, outcome Outcome, lease Lease) {
	l := &a.ledger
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
		a.setback(sent, now, outcome)
		return
	}
	a.expire(now)
	if replaced := l.uid() != "" && l.uid() != lease.UID; a.fenced() && !l.missing && (replaced || outcome != OK) {
		a.orphan(now)
	}
	if outcome == OK && lease.UID == l.lease.UID && lease.Renewed > l.lease.Renewed {
		// An earlier write did commit, and only its answer was lost.
		a.health.answered(now, false)
	}
	l.found(lease)
	a.docket.adopt(now, &lease.Record, a.pace().Suspect)

	if outcome == OK && lease.State.stopped() && !a.fenced() {
		a.startFence(now, ReasonRevoked)
	}
	for _, pod := range lease.Released {
		a.holds.ban(now, pod.UID)
	}
}
