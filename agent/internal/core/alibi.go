package core

import "time"

// alibi is the evidence that one juror is free of one ailment. The node fences
// for an ailment only when enough jurors have an alibi for the whole wait.
type alibi struct {
	// from and to bound an unbroken run of signs that the juror is well.
	from, to Instant
	// proof is a time after which the juror's API, gossip or kubelet is known to
	// have worked.
	proof Instant
	// tested is when the node first showed its own trouble after the wait.
	tested Instant
}

// note adds a sign. A sign of the ailment, or a gap, breaks the run.
func (a *alibi) note(now Instant, well bool, proof Instant, maxGap time.Duration) {
	if !well {
		*a = alibi{}
		return
	}
	if now.Since(a.to) > maxGap {
		*a = alibi{from: now}
	}
	a.to, a.proof = now, max(a.proof, proof)
}

// inquiry is the question put to each alibi.
type inquiry struct {
	// since is when the node's own trouble began, and lastSeen the latest time at
	// which it is known to have had it.
	since, lastSeen Instant
	// wait is how long the juror must have been well meanwhile, and proofAfter how
	// far into that wait it must have had proof.
	wait, proofAfter time.Duration
	// sampled means that the trouble shows only in a few attempts. The last may
	// have met a new outage that all share, so the proof must be later still.
	sampled bool
}

// covers reports whether the juror was well for a whole wait during which the
// node was not. The wait starts when both were so, which keeps the last node to
// come out of a shared outage from fencing itself.
func (a *alibi) covers(q inquiry) bool {
	if a.from == 0 {
		return false
	}
	start := max(q.since, a.from)
	end := start.Add(q.wait)
	if a.tested < end {
		a.tested = q.lastSeen
	}
	return a.to >= end && q.lastSeen >= end && a.proof >= start.Add(q.proofAfter) && (!q.sampled || a.proof >= a.tested)
}
