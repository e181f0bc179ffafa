package core

import (
	"cmp"
	"slices"
	"time"
)

// maxSubjects bounds what a juror remembers of senders that it has no duty to.
const maxSubjects = 256

// subject is a node for which this one is a juror, or a candidate.
type subject struct {
	node NodeName
	// named means that its Lease may name this juror.
	named bool
	// heardAt is the time of its last heartbeat, and last is that heartbeat.
	heardAt Instant
	last    Heartbeat
	heard   Stamp
	// ill says since when its heartbeats have shown each ailment.
	ill [ailments]spell
	// quietSince is the juror's last grant, or when the juror started or was
	// named, whichever is later (rule 7).
	quietSince Instant

	vote Stamp
	// durable means that the vote would survive a crash, and may be published.
	durable bool

	// lease is its Lease as of a read sent at readAt. The juror first saw that
	// revision at stillSince.
	poll               poll
	lease              *Lease
	readAt, stillSince Instant
}

// docket is a node's work as a juror.
type docket struct {
	id JurorID
	// recovering means that the store of votes was lost. The juror then grants
	// nothing until a write of its own has been acknowledged, because a read
	// cannot show a vote that is still on its way into the Lease (rule 6).
	recovering bool
	subjects   []*subject
}

func (d *docket) find(node NodeName) (int, bool) {
	return slices.BinarySearchFunc(d.subjects, node, func(s *subject, n NodeName) int { return cmp.Compare(s.node, n) })
}

func (d *docket) open(now Instant, node NodeName, suspect time.Duration) *subject {
	i, found := d.find(node)
	if !found {
		s := &subject{node: node, heardAt: now, quietSince: now, last: Heartbeat{Suspect: suspect}}
		d.subjects = slices.Insert(d.subjects, i, s)
	}
	return d.subjects[i]
}

// adopt takes over the identity and the votes that the node's own Lease shows.
func (d *docket) adopt(now Instant, record *Record, suspect time.Duration) {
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

func (s *subject) hear(committed Stamp) {
	if committed.Revision > s.heard.Revision || committed.Lease != s.heard.Lease && committed.Lease != "" {
		s.heard = committed
	}
}

// grant decides on one heartbeat. Granting and voting happen in the same state
// machine, so no grant can slip between a check of the silence and a vote (rule 4).
func (d *docket) grant(now Instant, h Heartbeat) bool {
	if _, known := d.find(h.Node); !known && len(d.subjects) >= maxSubjects {
		return false
	}
	s := d.open(now, h.Node, h.Suspect)
	s.hear(h.Committed)
	if h.Echo.Epoch != s.last.Echo.Epoch || h.Echo.Sent > s.last.Echo.Sent {
		s.heardAt, s.last = now, h
		for a := range s.ill {
			s.ill[a].set(now, h.Trouble.Has(ailmentTable[a].own))
		}
		if h.Named {
			s.name(now)
		}
	}
	// A vote bars its revision and all before it, whichever Lease they name: a
	// node that has not yet heard of its new Lease still names the old one (rule 5).
	if d.recovering || h.Fence != "" || h.Committed.Revision <= s.vote.Revision {
		return false
	}
	s.quietSince = now
	return true
}

func (s *subject) name(now Instant) {
	if !s.named {
		s.named, s.quietSince = true, now
	}
}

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
	s.lease, s.readAt = lease, sent
	// A Lease that no longer exists cannot be revoked, so the vote on it is void.
	// It would otherwise bar a rebuilt node of the same name, which counts from one.
	if outcome == Missing || lease != nil && lease.UID != s.vote.Lease {
		s.vote, s.durable = Stamp{}, false
	}
	switch {
	case lease != nil && seatedInAny(me, []Jury{lease.Jury}):
		s.name(now)
	case outcome != Unreadable && sent > s.heardAt:
		s.named = false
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
	from := s.quietSince
	if restoredAt != 0 {
		from = max(from, restoredAt.Add(l.Timing.Grace)) // rule 17
	}
	// A node that lives on writes would clear the vote at once. Waiting for its
	// Lease to stand still spares the disk and the API, and delays no release.
	return max(from.Add(l.Timing.wait()), s.stillSince.Add(l.Timing.Term/2))
}

// standingVote is the vote to publish: stored, and not known to be overtaken.
func (s *subject) standingVote() Stamp {
	if !s.durable || s.heard.after(s.vote) || s.lease != nil && s.lease.Stamp().after(s.vote) {
		return Stamp{}
	}
	return s.vote
}

func (d *docket) stored() []StoredSubject {
	var stored []StoredSubject
	for _, s := range d.subjects {
		if s.named || s.vote.Revision != 0 {
			stored = append(stored, StoredSubject{s.node, s.vote})
		}
	}
	return stored
}

// saved marks the votes that have reached the disk (rule 6).
func (d *docket) saved(stored []StoredSubject) {
	for _, entry := range stored {
		if i, found := d.find(entry.Node); found && d.subjects[i].vote == entry.Vote {
			d.subjects[i].durable = entry.Vote.Revision != 0
		}
	}
}
