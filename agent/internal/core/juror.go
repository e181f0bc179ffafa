package core

import (
	"cmp"
	"slices"
	"time"
)

// This file is the juror's half of the argument (rules 4 to 7 and 21). A juror votes only after it
// has granted a node nothing for longer than a permit lasts, and it never takes a vote back.

// maxSubjects bounds what a juror remembers of senders that it has no duty to.
const maxSubjects = 256

// forgetTerms is for how many terms a juror keeps an eye on a node that has
// stopped naming it. A write that names it may still be on its way.
const forgetTerms = 10

// subject is a node for which this one is a juror, or a candidate.
type subject struct {
	node NodeName
	// named means that its Lease may name this juror.
	named bool
	// heardAt is the time of its last heartbeat, and last is that heartbeat.
	heardAt Instant
	last    Heartbeat
	heard   Stamp
	// stopped is the revision under which, by its own word, its pods never run again (rule 27).
	stopped Stamp
	// ill says since when its heartbeats have shown each kind of trouble.
	ill [troubleKinds]onset
	// quietSince is the juror's last grant, or when the juror started or was
	// named, whichever is later (rule 7).
	quietSince Instant

	vote Stamp
	// durable means that the vote would survive a crash, and may be published.
	durable bool
	// follows is the node's Lease, if the juror's last read found it armed and not set back.
	// Otherwise a release may lie behind the node of which no vote is left.
	follows LeaseUID

	// lease is its Lease as of a read sent at readAt. The juror first saw that
	// revision at stillSince.
	reads              readTimer
	lease              *Lease
	readAt, stillSince Instant
}

// jurorState is what a node knows as a juror for others.
type jurorState struct {
	id JurorID
	// recovering means that the store of votes was lost. The juror then grants
	// nothing until a write of its own has been acknowledged, because a read
	// cannot show a vote that is still on its way into the Lease (rule 6).
	recovering bool
	subjects   []*subject
}

// Heartbeat answers another node's heartbeat. Disarmed, fenced and revoked
// agents answer too, or upgrades and fences would cascade.
func (a *Agent) Heartbeat(now Instant, h Heartbeat) Reply {
	reply := Reply{
		Node:       a.self.Node,
		Echo:       h.Echo,
		Granted:    h.Node != a.self.Node && a.juror.grant(now, h),
		Trouble:    a.health.trouble(),
		CommitAge:  ageOf(now, a.own.committedAt),
		KubeletAge: ageOf(now, a.health.kubelet.renewedAfter),
	}
	if !a.juror.recovering {
		reply.Juror = a.juror.id
	}
	if i, found := a.juror.find(h.Node); found {
		s := a.juror.subjects[i]
		if known := max(s.heard.Revision, s.vote.Revision); known > h.Committed.Revision {
			reply.Ahead = known
		}
		if h.Fence != "" || h.Booting {
			reply.Willing, reply.SteadyFor = a.juror.letsResume(s, h.Committed), a.steadyFor(now)
			reply.Revoked = s.lease != nil && s.lease.State == Revoked && s.lease.Stamp().after(h.Committed)
		}
	}
	return reply
}

// grant decides on one heartbeat. Granting and voting happen in the same state
// machine, so no grant can slip between a check of the silence and a vote (rule 4).
func (d *jurorState) grant(now Instant, h Heartbeat) bool {
	if _, known := d.find(h.Node); !known && len(d.subjects) >= maxSubjects {
		return false
	}
	s := d.open(now, h.Node, h.Suspect)
	if s.hear(h.Committed); h.Stopped {
		s.stopped = h.Committed
	}
	if h.Echo.Epoch != s.last.Echo.Epoch || h.Echo.Sent > s.last.Echo.Sent {
		s.heardAt, s.last = now, h
		for a := range s.ill {
			s.ill[a].set(now, h.Trouble.Has(kinds[a].own))
		}
		if h.Named {
			s.name(now)
		}
	}
	granted := d.mayGrant(s, h.Committed)
	if h.Fence != "" {
		granted = h.Resume && d.letsResume(s, h.Committed)
	}
	if granted {
		s.quietSince = now
	}
	return granted
}

// mayGrant reports whether no vote stands in the way. A vote bars its revision and all before
// it, whichever Lease they name: a node that has not yet heard of its new Lease still names
// the old one (rule 5).
func (d *jurorState) mayGrant(s *subject, committed Stamp) bool {
	barred := committed.Revision <= s.vote.Revision
	return !d.recovering && !barred
}

// letsResume reports whether the juror would grant a node that has fenced. A running node
// cannot have been released, but this one can, however long ago (rule 21).
func (d *jurorState) letsResume(s *subject, committed Stamp) bool {
	followed := s.follows != "" && s.follows == committed.Lease
	return d.mayGrant(s, committed) && followed
}

// serve is the juror's part of a step. It reads the Leases of nodes that it is not
// granting, and votes where the silence has lasted.
func (a *Agent) serve(now Instant, out *Output) {
	t := a.timing()
	a.takeTurn(now, out)
	a.juror.subjects = slices.DeleteFunc(a.juror.subjects, func(s *subject) bool {
		return !s.named && now.Since(s.heardAt) > forgetTerms*t.Term
	})
	for _, s := range a.juror.subjects {
		every := s.last.Suspect
		if now.Since(s.quietSince) < s.last.Suspect && !s.saidStopped(s.heard) {
			// In a blackout no read would get through, so the juror reads once beforehand.
			if s.named && s.last.Armed && s.follows != s.heard.Lease && !a.turns.crowded {
				if s.lease == nil || !s.heard.after(s.lease.Stamp()) {
					every = t.Renewal
				}
				a.read(now, s.node, &s.reads, every, out)
			}
			continue
		}
		if !s.named || s.needsNoVote() {
			every = max(every, t.Renewal)
		}
		a.read(now, s.node, &s.reads, every, out)

		due := s.voteAt(Juror{Node: a.self.Node, ID: a.juror.id}, a.health.restoredAt)
		switch {
		case due == 0 || a.juror.recovering:
		case now < due:
			out.Wake = min(out.Wake, due)
		case a.health.writable() && now.Since(s.readAt) <= s.lease.Timing.Term:
			s.vote, s.durable = s.lease.Stamp(), false
			a.emit(Event{Kind: EventVoted, Subject: s.node})
		}
	}
}

// voteAt returns when the silence will be long enough for a vote on the Lease as
// last read, or zero if no such vote is possible.
func (s *subject) voteAt(seat Juror, restoredAt Instant) Instant {
	l := s.lease
	if l == nil || l.State != Armed || s.vote.Revision >= l.Revision || s.heard.after(l.Stamp()) {
		return 0
	}
	if named, ok := l.Jury.seat(seat.Node); !ok || named.ID != seat.ID {
		return 0
	}
	var headStart Instant
	if restoredAt != 0 {
		headStart = restoredAt.Add(l.Timing.Grace + l.Timing.wait()) // rule 17
	}
	if s.saidStopped(l.Stamp()) {
		return max(headStart, s.stillSince)
	}
	from := s.quietSince
	// A node that lives on writes would clear the vote at once. Waiting for its
	// Lease to stand still spares the disk and the API, and delays no release.
	return max(headStart, from.Add(l.Timing.wait()), s.stillSince.Add(l.Timing.Term/2))
}

func (s *subject) saidStopped(under Stamp) bool { return under.Revision != 0 && s.stopped == under }

// standingVote is the vote to publish: stored, and not known to be overtaken.
func (s *subject) standingVote() Stamp {
	readLater := s.lease != nil && s.lease.Stamp().after(s.vote)
	if !s.durable || s.heard.after(s.vote) || readLater {
		return Stamp{}
	}
	return s.vote
}

// saved marks the votes that have reached the disk (rule 6).
func (d *jurorState) saved(stored []StoredSubject) {
	for _, entry := range stored {
		if i, found := d.find(entry.Node); found && d.subjects[i].vote == entry.Vote {
			d.subjects[i].durable = entry.Vote.Revision != 0
		}
	}
}

func (d *jurorState) stored() []StoredSubject {
	var stored []StoredSubject
	for _, s := range d.subjects {
		if s.named || s.vote.Revision != 0 {
			stored = append(stored, StoredSubject{s.node, s.vote, s.follows})
		}
	}
	return stored
}

// adopt takes over the identity and the votes that the node's own Lease shows.
func (d *jurorState) adopt(now Instant, record *Record, suspect time.Duration) {
	if !d.recovering || record.Juror == "" {
		return
	}
	d.id = record.Juror
	for _, report := range record.Reports {
		s := d.open(now, report.Node, suspect)
		s.named = true
		if report.Vote.Revision > s.vote.Revision {
			s.vote, s.durable = report.Vote, true
		}
		s.hear(report.Heard)
	}
}

// reports is what the juror publishes in its Lease about the nodes that name it.
func (a *Agent) reports(now Instant) []Report {
	var reports []Report
	for _, s := range a.juror.subjects {
		if s.named {
			reports = append(reports, Report{Node: s.node, Reason: a.complaint(now, s), Heard: s.heard, Vote: s.standingVote()})
		}
	}
	return reports
}

// read takes in the subject's Lease.
func (s *subject) read(sent, now Instant, outcome Outcome, lease *Lease, me NodeName) {
	if outcome != OK && outcome != Missing && outcome != Unreadable {
		return
	}
	if outcome != OK {
		lease = nil
	}
	if lease != nil && (s.lease == nil || s.lease.Stamp() != lease.Stamp()) {
		s.stillSince = now
	}
	s.lease, s.readAt, s.follows = lease, sent, ""
	if lease != nil && lease.State == Armed && !s.heard.after(lease.Stamp()) {
		s.follows = lease.UID
	}
	// A Lease that no longer exists cannot be revoked, so the vote on it is void.
	// It would otherwise bar a rebuilt node of the same name, which counts from one.
	replaced := lease != nil && lease.UID != s.vote.Lease
	if outcome == Missing || replaced {
		s.vote, s.durable = Stamp{}, false
	}
	switch {
	case lease != nil && seatedInAny(me, []Jury{lease.Jury}):
		s.name(now)
	case outcome != Unreadable && sent.Since(s.heardAt) >= s.last.Suspect:
		s.named = false
	}
}

// needsNoVote reports whether a read since the node's last heartbeat has shown it not to be armed.
func (s *subject) needsNoVote() bool {
	return s.lease != nil && s.lease.State != Armed && s.heardAt < s.readAt
}

func (s *subject) hear(committed Stamp) {
	newLease := committed.Lease != s.heard.Lease && committed.Lease != ""
	if newLease || committed.Revision > s.heard.Revision {
		s.heard = committed
	}
}

// name notes that the node counts on this juror. Silence counts only from then (rule 7).
func (s *subject) name(now Instant) {
	if !s.named {
		s.named, s.quietSince = true, now
	}
}

// needed reports whether an armed node that cannot write depends on this juror.
// A juror that is refused itself takes it that all are, even if they have yet to
// find out.
func (d *jurorState) needed(now Instant, within time.Duration, refused bool) bool {
	return slices.ContainsFunc(d.subjects, func(s *subject) bool {
		cannotWrite := refused || s.last.Trouble.Has(TroubleAPI|TroubleRefused)
		return cannotWrite && s.named && s.last.Armed && now.Since(s.heardAt) < within
	})
}

func (d *jurorState) find(node NodeName) (int, bool) {
	return slices.BinarySearchFunc(d.subjects, node, func(s *subject, n NodeName) int { return cmp.Compare(s.node, n) })
}

func (d *jurorState) open(now Instant, node NodeName, suspect time.Duration) *subject {
	i, found := d.find(node)
	if !found {
		s := &subject{node: node, heardAt: now, quietSince: now, last: Heartbeat{Suspect: suspect}}
		d.subjects = slices.Insert(d.subjects, i, s)
	}
	return d.subjects[i]
}
