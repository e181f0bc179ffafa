package core

import (
	"cmp"
	"slices"
	"time"
)

// This file is what a node knows of its jurors, from their replies and from their Leases.

// MaxJury is the size of a full jury.
const MaxJury = 6

// Juror is one seat in a jury.
type Juror struct {
	Node NodeName `json:"node"`
	ID   JurorID  `json:"id"`
	Zone string   `json:"zone,omitempty"`
}

// Jury is the set of agents that grant a node its permit, sorted by name.
type Jury []Juror

// Grants is how many jurors must grant to extend the permit.
func (j Jury) Grants() int { return max((len(j)+1)/2, 1) }

// Votes is how many jurors must vote to release the node. Grants + Votes
// exceeds the size of the jury, so the two sets always share a juror.
func (j Jury) Votes() int { return max(len(j)-j.Grants()+1, 1) }

func (j Jury) seat(node NodeName) (Juror, bool) {
	for _, juror := range j {
		if juror.Node == node {
			return juror, true
		}
	}
	return Juror{}, false
}

func (j Jury) sort() {
	slices.SortFunc(j, func(a, b Juror) int { return cmp.Compare(a.Node, b.Node) })
}

// peer is what a node knows of a juror, or of a candidate for its jury.
type peer struct {
	Juror
	// askedSince is when the node began to send it heartbeats.
	askedSince Instant
	// answered and granted are when the latest heartbeats that it answered and
	// granted were sent (rule 1).
	answered, granted Instant
	// The next three are what it last told the node while that was fenced. willing is when
	// the heartbeat was sent that it would have granted. The others are as in a Reply.
	willing, steadySince Instant
	sawRevoked           bool
	// trouble is its own, as of troubleAt.
	trouble   Trouble
	troubleAt Instant
	wellRuns  [troubleKinds]wellRun
	// fromLease means that this evidence comes from its Lease, and not from its replies.
	fromLease bool

	// The rest is what its Lease has shown since it fell silent.
	reads      readTimer
	renewed    Stamp
	stillSince Instant
	lastSeen   Instant
	out        bool
	stopped    bool
	troubled   bool
}

// peerSet is a node's view of the agents that it sends heartbeats to.
type peerSet struct {
	list    []*peer
	members []Member
	// membersChanged means that members has changed since the shortlist was made.
	membersChanged bool
	shortlist      shortlist
	// shunned holds candidates that did not answer, and until when.
	shunned map[NodeName]Instant
}

func (p *peerSet) find(node NodeName) *peer {
	for _, peer := range p.list {
		if peer.Node == node {
			return peer
		}
	}
	return nil
}

// ask makes sure that the agent gets heartbeats.
func (p *peerSet) ask(now Instant, juror Juror) {
	if p.find(juror.Node) == nil {
		p.list = append(p.list, &peer{Juror: juror, askedSince: now})
	}
}

// seated returns the peer that holds the seat. An agent that has lost its votes
// answers under another ID, and no longer does (rule 16).
func (p *peerSet) seated(seat Juror) *peer {
	if peer := p.find(seat.Node); peer != nil && peer.ID == seat.ID {
		return peer
	}
	return nil
}

// quorumAt returns the latest time that enough of the jury have reached, where
// at gives each juror's time.
func (p *peerSet) quorumAt(jury Jury, at func(*peer) Instant) Instant {
	var buffer [MaxJury]Instant
	times := buffer[:0]
	for _, seat := range jury {
		if peer := p.seated(seat); peer != nil {
			times = append(times, at(peer))
		}
	}
	if len(times) < jury.Grants() {
		return 0
	}
	slices.Sort(times)
	return times[len(times)-jury.Grants()]
}

func (p *peerSet) grantedAt(jury Jury) Instant {
	return p.quorumAt(jury, func(peer *peer) Instant { return peer.granted })
}

func (p *peerSet) answeredAt(jury Jury) Instant {
	return p.quorumAt(jury, func(peer *peer) Instant { return peer.answered })
}

func (p *peerSet) count(jury Jury, test func(*peer) bool) int {
	n := 0
	for _, seat := range jury {
		if peer := p.find(seat.Node); peer != nil && test(peer) {
			n++
		}
	}
	return n
}

func (p *peer) silent(now Instant, d time.Duration) bool {
	return now.Since(max(p.answered, p.askedSince)) >= d
}

// replied takes in a reply. A grant counts from when its heartbeat was sent (rule 1). Of a
// reply that a later one has overtaken, only a grant from the same juror still counts.
func (p *peer) replied(now Instant, r Reply, t Timing) {
	overtaken, grantFromSame := r.Echo.Sent <= p.answered, r.Granted && r.Juror == p.ID
	if counts := !overtaken || grantFromSame; !counts || r.Juror == "" {
		return
	}
	if r.Juror != p.ID {
		p.ID, p.granted = r.Juror, 0
	}
	if r.Granted {
		p.granted = max(p.granted, r.Echo.Sent)
	}
	if overtaken {
		return
	}
	p.answered, p.fromLease = r.Echo.Sent, false
	p.willing, p.steadySince, p.sawRevoked = 0, 0, r.Revoked
	if r.Willing {
		p.willing = r.Echo.Sent
	}
	if r.SteadyFor > 0 {
		// The juror may have been up for longer than this node's clock has run.
		p.steadySince = max(proofAt(r.Echo.Sent, r.SteadyFor), 1)
	}
	p.renewed, p.stillSince, p.lastSeen, p.out, p.stopped, p.troubled = Stamp{}, 0, 0, false, false, false
	p.sign(now, r.Trouble, t.Suspect, [troubleKinds]Instant{
		kindAPI:     proofAt(r.Echo.Sent, r.CommitAge),
		kindGossip:  r.Echo.Sent,
		kindKubelet: proofAt(r.Echo.Sent, r.KubeletAge),
	})
}

// read takes in the Lease of a silent peer. What a Lease says is a sign only
// when it has been written since the previous read. Otherwise each half of a
// split would take the other's last good news for health, and both would fence.
func (p *peer) read(sent, now Instant, outcome Outcome, lease *Lease, t Timing) {
	if sent <= p.answered {
		return
	}
	switch outcome {
	case Missing:
		p.out = true
	case OK:
		lostItsVotes := lease.Juror != "" && lease.Juror != p.ID
		p.out = lease.State.stopped() || lostItsVotes
		p.stopped, p.troubled = lease.AgentLeft(), p.troubled || lease.Trouble.Has(TroubleGossip)
		if renewed := (Stamp{lease.UID, lease.Renewed}); renewed != p.renewed {
			if p.lastSeen != 0 {
				p.wrote(now, lease, t)
			}
			p.renewed, p.stillSince = renewed, now
		}
		p.lastSeen = sent
	default:
	}
}

func (p *peer) wrote(now Instant, lease *Lease, t Timing) {
	if !p.fromLease {
		// Its Lease has been read ever since its last reply, and would have shown gossip trouble.
		gossip := p.wellRuns[kindGossip]
		if p.fromLease, p.wellRuns = true, [troubleKinds]wellRun{}; now.Since(gossip.to) <= t.Term && !p.troubled {
			p.wellRuns[kindGossip] = gossip
		}
	}
	// A juror with a slower profile takes that much longer to notice the same gossip trouble.
	slower := max(lease.Timing.Suspect-t.Suspect, 0)
	p.sign(now, lease.Trouble, 2*lease.Timing.Renewal, [troubleKinds]Instant{
		kindAPI:     p.lastSeen,
		kindGossip:  p.lastSeen.Add(-slower),
		kindKubelet: proofAt(p.lastSeen, lease.KubeletAge),
	})
}

func (p *peer) sign(now Instant, trouble Trouble, maxGap time.Duration, proofs [troubleKinds]Instant) {
	p.trouble, p.troubleAt = trouble, now
	for a := range p.wellRuns {
		p.wellRuns[a].note(now, !trouble.Has(kinds[a].doubt), proofs[a], maxGap)
	}
}

// gone reports whether a silent peer's own Lease shows that it has left. Such a
// juror may be dropped even if nobody can take its seat.
func (p *peer) gone(now Instant, t Timing) bool {
	if p.out && p.silent(now, t.Suspect) {
		return true
	}
	// An agent that was stopped may be in a rollout, and gets time to come back.
	return p.stopped && p.silent(now, t.Grace)
}

// idle reports whether a silent peer's Lease has stood still for several
// renewals. It may only be cut off, so it is replaced and never just dropped.
func (p *peer) idle(t Timing) bool {
	return p.stillSince != 0 && p.lastSeen.Since(p.stillSince) > 3*t.Renewal
}
