package core

// SetSettings changes the operator's choices.
func (a *Agent) SetSettings(s Settings) { a.settings = s }

// SetSelf changes what the agent says about itself. Its name and boot stay.
func (a *Agent) SetSelf(self Self) {
	self.Node, self.BootID = a.self.Node, a.self.BootID
	a.self = self
}

// SetUnfit gives the caller's reason why the node should not be armed, or the
// empty Reason. An agent starts out as ReasonStarting. That and
// ReasonFenceUnavailable only keep it from arming; any other disarms it.
func (a *Agent) SetUnfit(reason Reason, detail string) { a.unfit, a.unfitDetail = reason, detail }

// SetMembers gives the other living agents that gossip knows of. The agent keeps the
// slice, and passes over its own name in it.
func (a *Agent) SetMembers(members []Member) { a.panel.meet(members) }

// SetPods gives the pods that the API has bound to the node, in a stable order.
func (a *Agent) SetPods(pods []Pod) {
	a.holds.setPods(pods)
	a.holds.synced = true
}

// SetProgress gives the fence's latest account.
func (a *Agent) SetProgress(now Instant, p Progress) {
	a.holds.progress = p
	a.holds.ban(now, p.Spent...)
	if p.Survey != nil {
		a.holds.setSurvey(*p.Survey, a.fenced())
	}
}

// GuardFenced says that the guard has fenced the node. It may win a close race
// with an extension of the permit.
func (a *Agent) GuardFenced(now Instant) { a.startFence(now, ReasonIsolated) }

// Doubt says that the node's Lease may have been changed by someone else.
func (a *Agent) Doubt() { a.ledger.stale = true }

// Stop asks the agent to disarm. A fenced node keeps its hold, and disarms only
// when it may resume. With podGone, which says that the agent's pod has ceased to
// exist, an agent that the API refuses stands down without a write. A signal
// alone is not enough for that: the pod may live on, and the node be released.
func (a *Agent) Stop(podGone bool) { a.stopping, a.podGone = true, a.podGone || podGone }

// Done reports whether a stopping agent has nothing left to do: it is disarmed,
// its disk says so, and no node that cannot disarm depends on its grants.
func (a *Agent) Done(now Instant) bool {
	disarmed := a.abandoned || a.ledger.settled && a.ledger.lease.State == Disarmed && a.ledger.lease.Reason == ReasonStopped
	return a.stopping && disarmed && !a.bond.Armed && !a.fenced() && !a.disk.busy && !a.docket.needed(now, a.pace().Term, a.abandoned || a.removal.general)
}

// Reply takes in a juror's answer.
func (a *Agent) Reply(now Instant, r Reply) {
	peer := a.panel.find(r.Node)
	if peer == nil || r.Echo.Epoch != a.epoch || r.Echo.Sent < a.startedAt || r.Echo.Sent > a.beatAt {
		return
	}
	a.expire(now)
	peer.replied(now, r, a.pace())
	a.countGrants()
	a.ledger.pass(r.Ahead)
}

// Read reports how a read from Output.Reads ended.
func (a *Agent) Read(now Instant, node NodeName, outcome Outcome, lease Lease) {
	if node == a.self.Node {
		a.readOwn(now, outcome, lease)
		return
	}
	sent, asked := a.reading[node]
	if !asked {
		return
	}
	delete(a.reading, node)
	a.heed(sent, outcome)
	if peer := a.panel.find(node); peer != nil {
		peer.read(sent, now, outcome, &lease)
	}
	if i, found := a.docket.find(node); found {
		a.docket.subjects[i].read(sent, now, outcome, &lease, a.self.Node)
	}
}

// ReadKubelet reports how Output.ReadKubelet ended, with the resourceVersion of
// the kubelet's Lease.
func (a *Agent) ReadKubelet(now Instant, outcome Outcome, version string) {
	k := &a.health.kubelet
	k.busy = false
	a.heed(k.askedAt, outcome)
	if outcome == OK || outcome == Missing {
		k.saw(now, version)
	}
}

// heed takes a failed read as a cue to find out, by writing, whether the API is gone.
func (a *Agent) heed(sent Instant, outcome Outcome) {
	if outcome == Failed && sent > a.ledger.committedAt {
		a.health.stuck.set(sent, true)
	}
}

// Saved reports how Output.Save ended.
func (a *Agent) Saved(now Instant, ok bool) {
	a.disk.done(ok, now.Add(a.pace().Suspect))
	a.docket.saved(a.disk.saved.Subjects)
}

// Status returns the agent's own account of itself.
func (a *Agent) Status(now Instant) Status {
	s := Status{State: Disarmed, Reason: a.standDown, WouldFence: a.wouldFence, Trouble: a.health.trouble(), Jury: a.offer.Jury}
	switch {
	case a.fenced():
		s.State, s.Reason, s.Incomplete = Fenced, a.fence.reason, a.fence.incomplete
		if a.ledger.lease.State == Revoked {
			s.State = Revoked
		}
		if s.Incomplete {
			s.Detail = a.holds.progress.Problem
		}
	case a.bond.Armed:
		s.State, s.Reason, s.PermitLeft = Armed, "", max(a.permitEnd().Since(now), 0)
	case a.standDown == a.unfit:
		s.Detail = a.unfitDetail
	}
	if a.extendedAt != 0 {
		s.ExtendedAt, s.Source = min(a.extendedAt, now), SourceGrants
		if a.ledger.committedAt.Since(a.panel.grantedAt(s.Jury)) >= a.pace().Suspect {
			s.Source = SourceWrites
		}
	}
	s.Outlook = a.outlook(now, a.bond.Armed)
	s.Unfenceable, s.Stuck = a.holds.refusals(), a.holds.progress.Stuck
	for _, seat := range s.Jury {
		if peer := a.panel.seated(seat); peer != nil && now.Since(peer.answered) < a.pace().Suspect {
			s.Heard = append(s.Heard, seat.Node)
		}
	}
	return s
}
