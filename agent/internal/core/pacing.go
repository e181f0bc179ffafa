package core

import (
	"slices"
	"time"
)

// This file paces an agent's reads, and the writes that its permit does not need.

// readOthers reads the kubelet's Lease, and the Leases of jurors that do not answer.
func (a *Agent) readOthers(now Instant, out *Output) {
	t := a.timing()
	every := t.Renewal
	if a.aloneWithoutJury() {
		every = t.Suspect
	}
	// When the wait is over, the next write of the jurors that seem well decides. Where all share the trouble, none seems so.
	overdue := now.Since(a.gossipLostAt()) - t.Term
	deciding := a.aloneWithoutJury() && !a.fenced() && overdue >= 0 && overdue < 2*t.Suspect
	for _, seat := range a.offer.Jury {
		switch peer := a.peers.find(seat.Node); {
		case peer == nil || !peer.silent(now, t.Suspect):
		case deciding && peer.fromLease && peer.wellRuns[kindGossip].from != 0:
			a.read(now, peer.Node, &peer.reads, t.Heartbeat/2, out)
			out.Wake = min(out.Wake, now.Add(t.Heartbeat/2))
		default:
			a.read(now, peer.Node, &peer.reads, every, out)
		}
	}
	a.readInTurn(now, out)
	a.askLocalAPI(now, out)

	k := &a.health.kubelet
	every = KubeletSilence / 4
	if a.recentFences() > 0 && !a.kubeletLive() {
		every = min(every, t.Suspect)
	}
	routine := a.health.writable() && a.routineDue(now, k.askedAt, every, out)
	// One read beside a write that is overdue tells a slow webhook from an API that is gone.
	probe := a.own.writeOverdue(now, t) && !a.own.writeOverdue(k.askedAt, t)
	if !k.busy && (routine || probe) {
		k.busy, k.askedAt, out.ReadKubelet = true, now, true
	}
}

// read asks for another node's Lease, unless that is pointless or too soon.
func (a *Agent) read(now Instant, node NodeName, p *readTimer, every time.Duration, out *Output) {
	if _, busy := a.reading[node]; !busy && a.health.writable() && p.due(now, every) && !a.mustWaitForTurn(now, node, p) {
		a.startRead(now, node, p, out)
	}
}

// readTimer paces the reads of one other node's Lease.
type readTimer struct{ sentAt Instant }

func (p *readTimer) due(now Instant, every time.Duration) bool { return now.Since(p.sentAt) >= every }

const (
	// TurnRate is how many turns a second all the agents of a cluster take between
	// them. A turn allows one read and one write.
	TurnRate = 500
	// unpacedNodes is the size up to which a cluster needs no turns.
	unpacedNodes = 100
)

// turns bounds what jurors ask of the API when many nodes are lost at once. An agent
// that misses two nodes or more cannot be dealing with a single failure, so it reads
// their Leases, and publishes reports, votes and a new jury, only in its turn. Nothing
// that extends or ends its own permit waits for one.
type turns struct {
	// large means that the cluster takes turns, and crowded that this agent must.
	large, crowded bool
	// open is set for the one Step that is the agent's turn.
	open bool
	next Instant
	// Of the reads that this Step has put off, waiting has waited longest.
	waiting *readTimer
	node    NodeName
}

// takeTurn finds out whether this Step is the agent's turn. Turns come at a random
// phase, and the less often the more agents there are.
func (a *Agent) takeTurn(now Instant, out *Output) {
	size, next := a.peers.shortlist.total, a.turns.next
	if a.turns = (turns{large: size > unpacedNodes}); !a.turns.large {
		return
	}
	missed, undecided := a.missed(now)
	if !missed {
		return
	}
	a.turns.crowded, a.turns.open = undecided > 1, next != 0 && now >= next
	if now >= next {
		period := uint64(size) * uint64(time.Second/TurnRate)
		next = now + Instant(period-(uint64(now)+a.epoch%period)%period)
	}
	a.turns.next, out.Wake = next, min(out.Wake, next)
}

// missed reports whether any subject or juror is silent, and counts those of them that
// are not known to have stopped. Nodes that were lost together were last heard up to a
// heartbeat apart, so all count by the time that the first is suspect.
func (a *Agent) missed(now Instant) (some bool, undecided int) {
	t := a.timing()
	var counted NodeName
	for _, s := range a.juror.subjects {
		if now.Since(s.quietSince) > s.last.Suspect*2/3 {
			some = true
			if s.named && (s.lease == nil || s.lease.State == Armed) {
				undecided, counted = undecided+1, s.node
			}
		}
	}
	for _, seat := range a.offer.Jury {
		if peer := a.peers.find(seat.Node); peer != nil && peer.silent(now, t.Suspect*2/3+t.Heartbeat/2) {
			some = true
			if !peer.out && peer.Node != counted {
				undecided++
			}
		}
	}
	return some, undecided
}

// mustWaitForTurn reports whether a read that is due has to wait for the agent's turn.
func (a *Agent) mustWaitForTurn(now Instant, node NodeName, p *readTimer) bool {
	if !a.turns.large {
		return false
	}
	if i := slices.IndexFunc(a.juror.subjects, func(s *subject) bool { return &s.reads == p }); i >= 0 {
		if !a.turns.crowded && !a.juror.subjects[i].oldNews(now, a.health.restoredAt) {
			return false
		}
	} else if !a.turns.crowded || a.aloneWithoutJury() {
		// A node that has lost its jury must learn in time whether to fence or to disarm.
		return false
	}
	if a.turns.waiting == nil || p.sentAt < a.turns.waiting.sentAt {
		a.turns.waiting, a.turns.node = p, node
	}
	return true
}

// oldNews reports whether nothing has changed for longer than a failover takes.
func (s *subject) oldNews(now, restoredAt Instant) bool {
	if s.lease == nil {
		return false
	}
	t := s.lease.Timing
	return s.needsNoVote() || now.Since(max(s.quietSince, s.stillSince, restoredAt)) > t.Grace+2*t.wait()
}

func (a *Agent) readInTurn(now Instant, out *Output) {
	if t := &a.turns; t.open && t.waiting != nil {
		if _, busy := a.reading[t.node]; !busy {
			a.startRead(now, t.node, t.waiting, out)
		}
	}
}

func (a *Agent) startRead(now Instant, node NodeName, p *readTimer, out *Output) {
	a.reading[node], p.sentAt = now, now
	out.Reads = append(out.Reads, node)
}

// hasNews reports whether the record is worth a write before the next renewal. Until a
// new jury is written the old one binds the node, and if its grants falter the node writes.
func (a *Agent) hasNews(record Record) bool {
	known := &a.own.lease.Record
	if a.turns.crowded && !a.turns.open {
		record.Reports, record.Jury = known.Reports, known.Jury
	}
	return !sameNews(&record, known)
}

// sameNews reports whether two records differ only in what can wait for the next renewal.
func sameNews(a, b *Record) bool {
	return a.Self == b.Self && a.State == b.State && a.Reason == b.Reason && a.Detail == b.Detail &&
		a.offer().equal(b.offer()) && a.Held == b.Held && a.Incomplete == b.Incomplete &&
		a.WouldFence == b.WouldFence && a.Trouble == b.Trouble && a.Settling == b.Settling && a.Fences <= b.Fences &&
		a.Juror == b.Juror && slices.Equal(a.Spent, b.Spent) && slices.Equal(a.Tied, b.Tied) && sameVolumeNews(a, b) &&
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
