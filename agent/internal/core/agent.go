package core

import "time"

// Agent is the state machine of one node. The caller feeds it news through its
// methods, calls Step after each piece and by Output.Wake, and carries out what
// Step returns. Every request that Step makes must be answered in the end, if
// only with Failed.
type Agent struct {
	self      Self
	settings  Settings
	epoch     uint64
	startedAt Instant

	// unfit is the caller's reason why the node should not be armed, and standDown
	// the reason that prevails.
	unfit       Reason
	unfitDetail string
	standDown   Reason
	// stopping: the agent is asked to stop. podGone: its pod no longer exists.
	// abandoned: it has given up its Lease without disarming it.
	stopping, podGone, abandoned bool
	removal                      removal
	// gossipLost means that the jury shares the node's gossip trouble.
	gossipLost bool
	// requested means that a request for a fence has been admitted.
	requested bool

	// wanted is what the node would like to promise, offer what its writes do
	// promise, and bond what it must obey.
	wanted, offer Offer
	bond          Bond
	// extendedAt is when the request that last extended the permit was sent.
	extendedAt Instant

	fence      episode
	wouldFence Reason
	// fences counts recent fences. stableSince is when the last began, or when the
	// agent started, and resumedAt when it ended.
	fences                 int
	stableSince, resumedAt Instant
	strict                 bool

	ledger ledger
	health health
	panel  panel
	docket docket
	holds  holds
	disk   disk
	turns  turns

	beatAt Instant
	// reading holds the other nodes' Leases being read, and when each read was sent.
	reading map[NodeName]Instant
	events  []Event
}

// NewAgent starts an agent where the previous one left off.
func NewAgent(now Instant, start Start) *Agent {
	a := &Agent{
		self: start.Self, settings: start.Settings, epoch: start.Epoch,
		startedAt: now, stableSince: now, resumedAt: now,
		unfit:   ReasonStarting,
		offer:   Offer{Timing: start.Settings.Timing},
		ledger:  ledger{stale: true},
		panel:   panel{shunned: map[NodeName]Instant{}},
		docket:  docket{id: start.Juror, recovering: true},
		holds:   holds{dirty: true},
		reading: map[NodeName]Instant{},
	}
	a.health.set(now, ailAPI, false)
	if start.Stored != nil {
		a.restore(now, start.Stored)
	} else {
		// A slow kubelet may yet start a pod that was released (rule 12).
		for uid, action := range start.Held.Pods {
			if action == Discard {
				a.holds.ban(now, uid)
			}
		}
	}
	switch {
	case start.Guard.Armed && !a.bond.Armed:
		// The disk does not say which jury binds the node, so none can grant.
		a.bond = Bond{}.with(Offer{Armed: true, Timing: a.settings.Timing})
		fallthrough
	case start.Guard.Armed:
		a.extendedAt = start.Guard.Deadline.Add(-a.bond.Timing.Term)
	case a.bond.Armed:
		// No permit has been held since boot. Until the node writes again its Lease
		// names another boot, and releases nothing (rule 15).
		a.extendedAt = now.Add(a.bond.Timing.Grace)
	}
	if start.Guard.Fenced {
		a.startFence(now, ReasonIsolated)
	}
	a.startBootHold(start)
	a.wanted = a.offer
	a.panel.keep(now, a.bond.Juries, a.offer.Jury)
	return a
}

func (a *Agent) restore(now Instant, s *Stored) {
	a.disk.saved = *s
	a.offer, a.bond, a.fences = s.Offer, s.Bond, s.Fences
	a.ledger.committed, a.ledger.issued, a.ledger.ceiling = s.Committed, s.Ceiling, s.Ceiling
	if s.BootID == a.self.BootID {
		a.ledger.committedAt, a.holds.survey = s.CommittedAt, s.Survey
	}
	if s.Fence != "" {
		a.fence = episode{reason: s.Fence, since: now, orphaned: s.Orphaned}
		a.requested = s.Requested
	}
	a.holds.setPods(s.Pods)
	a.holds.ban(now, s.Banned...)
	if s.Juror != "" {
		a.docket.id, a.docket.recovering = s.Juror, false
	}
	for _, stored := range s.Subjects {
		subject := a.docket.open(now, stored.Node, a.settings.Timing.Suspect)
		subject.named, subject.vote, subject.durable = true, stored.Vote, stored.Vote.Revision != 0
	}
}

// Step makes the decisions that are due.
func (a *Agent) Step(now Instant) Output {
	a.expire(now)
	a.mindBootHold(now)
	a.examine(now)
	a.judge(now)
	a.heedRequest(now)
	a.hold(now)
	a.watchFence(now)
	a.reconcileOrphan()
	a.standDownUnheard(now)

	t := a.pace()
	out := Output{Wake: a.beatAt.Add(t.Heartbeat)}
	jury, beat := a.wanted.Jury, now.Since(a.beatAt) >= t.Heartbeat
	if beat {
		a.beatAt, out.Wake = now, now.Add(t.Heartbeat)
		jury = a.seatJury(now)
	}
	a.makeOffer(now, jury)
	a.serve(now, &out)
	a.inquire(now, &out)
	a.ledger.reserve()
	a.renew(now, &out)
	if beat {
		out.Heartbeats = a.heartbeats(now)
	}
	out.Save = a.save(now)

	// A write that has just been started may bind the node more strictly.
	a.hold(now)
	out.Order, out.OnExpiry = a.holds.order, a.holds.onExpiry
	out.Guard = Guard{Armed: a.bond.Armed || a.fenced(), Fenced: a.fenced(), Verified: a.fenced() && a.holds.verified()}
	if a.bond.Armed && !a.fenced() {
		out.Guard.Deadline = a.permitEnd()
		out.Wake = min(out.Wake, out.Guard.Deadline)
	}
	out.Events, a.events = a.events, nil
	return out
}

// pace is the timing by which the node acts: the one that it wants, or the one
// that binds it while that is shorter.
func (a *Agent) pace() Timing {
	if a.bond.Armed && a.bond.Timing.Term < a.settings.Timing.Term {
		return a.bond.Timing
	}
	return a.settings.Timing
}

func (a *Agent) tell(e Event) { a.events = append(a.events, e) }

func (a *Agent) hold(now Instant) {
	t, lastCommit := a.pace(), a.ledger.committedAt
	if lastCommit == 0 {
		lastCommit = a.startedAt
	}
	strict := a.bond.Armed && now.Since(lastCommit) > t.Renewal+t.Grace
	if strict && !a.strict && a.holds.has(ModeStrict) {
		a.tell(Event{Kind: EventStrictStop, Reason: ReasonLeaseLost})
	}
	a.strict = strict
	if a.fenced() && a.ledger.lease.State == Revoked {
		// A pod that has finished is never listed, and may share its queue with one that is.
		a.holds.banSealed(now)
	}
	a.holds.update(now, a.fence.since, a.bond, strict)
}

func (a *Agent) heartbeats(now Instant) []Outgoing {
	h := Heartbeat{
		Node:      a.self.Node,
		Echo:      Echo{a.epoch, now},
		Committed: a.ledger.committed,
		Fence:     a.fence.reason,
		Armed:     a.bond.Armed || a.rehearsing() && a.wouldFence == "",
		Trouble:   a.health.trouble(),
		Suspect:   a.pace().Suspect,
	}
	beats := make([]Outgoing, len(a.panel.peers))
	for i, peer := range a.panel.peers {
		_, offered := a.offer.Jury.seat(peer.Node)
		h.Named = offered || seatedInAny(peer.Node, a.bond.Juries)
		beats[i] = Outgoing{To: peer.Node, Heartbeat: h}
	}
	return beats
}

// inquire reads the kubelet's Lease, and the Leases of jurors that do not answer.
func (a *Agent) inquire(now Instant, out *Output) {
	t := a.pace()
	every := t.Renewal
	if a.health.ill[ailGossip] != 0 && !a.gossipLost {
		every = t.Suspect
	}
	for _, seat := range a.offer.Jury {
		if peer := a.panel.find(seat.Node); peer != nil && peer.silent(now, t.Suspect) {
			a.read(now, peer.Node, &peer.poll, every, out)
		}
	}
	a.readInTurn(now, out)

	k := &a.health.kubelet
	every = KubeletSilence / 4
	if a.fences > 0 && !a.kubeletLive() {
		every = min(every, t.Suspect)
	}
	if !k.busy && a.health.writable() && now.Since(k.askedAt) >= every {
		k.busy, k.askedAt, out.ReadKubelet = true, now, true
	}
}

// read asks for another node's Lease, unless that is pointless or too soon.
func (a *Agent) read(now Instant, node NodeName, p *poll, every time.Duration, out *Output) {
	if _, busy := a.reading[node]; !busy && a.health.writable() && p.due(now, every) && !a.putsOff(now, node, p) {
		a.startRead(now, node, p, out)
	}
}

func (a *Agent) save(now Instant) *Stored {
	if a.disk.busy {
		return nil
	}
	s := Stored{
		BootID:      a.self.BootID,
		Ceiling:     a.ledger.ceiling,
		Committed:   a.ledger.committed,
		CommittedAt: a.ledger.committedAt,
		Offer:       a.offer,
		Bond:        a.bond.with(a.offer).with(a.wanted),
		Fence:       a.fence.reason,
		Orphaned:    a.fence.orphaned,
		Requested:   a.requested && a.fenced(),
		Fences:      a.fences,
		Pods:        a.holds.pods,
		Survey:      a.holds.survey,
		Banned:      a.holds.banned,
		Subjects:    a.docket.stored(),
	}
	if !a.docket.recovering {
		s.Juror = a.docket.id
	}
	return a.disk.save(now, &s)
}
