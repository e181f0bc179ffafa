package core

import (
	"slices"
	"time"
)

// This file decides whether a node that still has its permit is the odd one out: it has
// trouble with the API, with gossip or with its kubelet, and its jurors are known not to.
// A mistake here fences healthy nodes, and cannot make a pod run twice.

// troubleKind is a kind of trouble for which the odd one out fences.
type troubleKind int

const (
	kindAPI troubleKind = iota
	kindGossip
	kindKubelet
	troubleKinds
)

var kinds = [troubleKinds]struct {
	own    Trouble // the node itself has it
	doubt  Trouble // a juror cannot be called free of it
	reason Reason
}{
	kindAPI:     {TroubleAPI, TroubleAPI | TroubleRefused, ReasonLeaseLost},
	kindGossip:  {TroubleGossip, TroubleGossip, ReasonMajorityLost},
	kindKubelet: {TroubleKubelet, TroubleKubelet | TroubleAPI | TroubleRefused, ReasonKubeletSilent},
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
	case a.armedButForDryRun() && now >= a.permitEnd():
		verdict = ReasonIsolated
	case a.armedButForDryRun():
		verdict = a.oddOneOut(now)
	}
	if verdict != "" && a.wouldFence == "" {
		a.emit(Event{Kind: EventWouldFence, Reason: verdict})
	}
	a.wouldFence = verdict
}

// armedButForDryRun reports whether only the dry run keeps the node from being armed.
func (a *Agent) armedButForDryRun() bool {
	return a.settings.DryRun && a.extendedAt != 0 && len(a.offer.Jury) >= a.minJury() && !a.gossipLost
}

// oddOneOut returns the reason to fence for trouble which as many jurors as
// it takes to release the node are known not to have.
func (a *Agent) oddOneOut(now Instant) Reason {
	t, jury := a.timing(), a.offer.Jury
	for kind, since := range a.health.ill {
		// Without the API, the node cannot judge its kubelet or the jurors that it does not hear.
		canJudge := troubleKind(kind) == kindAPI || a.health.writable()
		if since == 0 || !canJudge {
			continue
		}
		q := wellRunQuery{since: Instant(since), lastSeen: now}
		switch troubleKind(kind) {
		case kindAPI:
			q.wait, q.proofAfter, q.lastSeen, q.sampled = t.Grace, t.Grace, a.health.failedAt, true
		case kindGossip:
			q.since, q.wait, q.proofAfter = a.gossipLostAt(), t.Term, t.Term
			if len(jury) == 1 {
				// On a single link, chance alone can lose every heartbeat of a term.
				q.wait, q.proofAfter = 2*t.Term, 2*t.Term
			}
		default:
			// Kubelets renew too rarely to give proof at the very end of the wait.
			q.wait, q.lastSeen = KubeletWait, a.health.kubelet.lastSeen
			if a.behindBrokenLink(now) {
				// The link broke before the kubelet's next renewal was due, so only a later one shows that others are spared.
				q.since, q.wait, q.proofAfter = a.health.kubelet.firstSeen, KubeletSilence, KubeletSilence/2+time.Second
			}
		}
		if a.peers.count(jury, func(p *peer) bool { return p.wellRuns[kind].covers(q) }) >= jury.Votes() {
			return kinds[kind].reason
		}
	}
	return ""
}

// gossipLostAt is when a node with gossip trouble last had its jury's answer, or began its wait anew.
func (a *Agent) gossipLostAt() Instant {
	return max(Instant(a.health.ill[kindGossip]).Add(-a.timing().Suspect), a.health.waitsFrom, a.startedAt)
}

// wellRun is the evidence that one juror is free of one kind of trouble. The node fences
// for that trouble only when enough jurors have such evidence for the whole wait.
type wellRun struct {
	// from and to bound an unbroken run of signs that the juror is well.
	from, to Instant
	// proof is a time after which the juror's API, gossip or kubelet is known to
	// have worked.
	proof Instant
	// first is the earliest proof since the wait began.
	first Instant
	// tested is when the node first showed its own trouble after the end of the wait.
	tested Instant
}

// note takes in what the juror has just said of itself. A report of the trouble, or a
// gap between reports, breaks the run.
func (a *wellRun) note(now Instant, well bool, proof Instant, maxGap time.Duration) {
	if !well {
		*a = wellRun{}
		return
	}
	if now.Since(a.to) > maxGap {
		*a = wellRun{from: now}
	}
	a.to, a.proof = now, max(a.proof, proof)
}

// wellRunQuery says for how long, and since when, a juror must have been well.
type wellRunQuery struct {
	// since is when the node's own trouble began, and lastSeen the latest time at
	// which it is known to have had it.
	since, lastSeen Instant
	// wait is how long the juror must have been well meanwhile, and proofAfter how
	// far into that wait it must have had proof.
	wait, proofAfter time.Duration
	// sampled means that the trouble shows only in a few attempts. The last may
	// have met a new outage that all share, so a proof must be later still. Or it may have met
	// the end of an outage that the juror never noticed, so another must be earlier.
	sampled bool
}

// covers reports whether the juror was well for a whole wait during which the
// node was not. The wait starts when both were so, which keeps the last node to
// come out of a shared outage from fencing itself.
func (a *wellRun) covers(q wellRunQuery) bool {
	if a.from == 0 {
		return false
	}
	start := max(q.since, a.from)
	end := start.Add(q.wait)
	if a.tested < end {
		a.tested = q.lastSeen
	}
	if a.first <= start {
		a.first = a.proof
	}
	bothLasted := a.to >= end && q.lastSeen >= end
	proven := a.proof >= start.Add(q.proofAfter)
	provenAroundAFailure := !q.sampled || a.first <= q.lastSeen && a.proof >= a.tested
	return bothLasted && proven && provenAroundAFailure
}

// forgiveHoldDowns is how many hold-downs a node must run without a fence for
// its count of fences to start again.
const forgiveHoldDowns = 10

// updateHealth updates what the node knows of its own health.
func (a *Agent) updateHealth(now Instant) {
	t, jury := a.timing(), a.offer.Jury
	if a.own.busy() && now.Since(a.own.sentAt) >= t.Suspect && !a.health.patient {
		a.health.failed(a.own.sentAt)
	}
	a.health.set(now, kindKubelet, a.health.kubelet.silent())
	a.health.set(now, kindGossip, now.Since(max(a.peers.answeredAt(jury), a.startedAt)) >= t.Suspect)
	cutOff := a.health.ill[kindGossip] != 0 && (!a.health.writable() || a.health.writesHeldUp)
	a.health.steady.set(now, !cutOff && (!a.fence.reason.lapsed() || a.fence.alone))
	if cutOff && a.health.writesHeldUp {
		// Slow writes give no permit, so this is a blackout although the API answers (rule 17).
		a.health.restoredAt = now
	}

	// Jurors with the same trouble are evidence only since it began here.
	if since := a.health.ill[kindGossip]; since.lasted(now, t.Term) {
		alike := a.peers.count(jury, func(p *peer) bool {
			return p.trouble.Has(TroubleGossip) && p.troubleAt > Instant(since).Add(t.Term/2)
		})
		a.gossipLost = a.gossipLost || alike >= jury.Grants()
	}
	if a.health.well[kindGossip].lasted(now, t.Term) {
		a.gossipLost = false
	}

	if !a.fenced() && now.Since(a.resumedAt) > forgiveHoldDowns*t.HoldDown(a.fences) && a.settling() == "" {
		a.fences = 0
	}
}

// steadyFor is how long it is since the node was last cut off or out of permit, or zero if it is now.
func (a *Agent) steadyFor(now Instant) time.Duration {
	if a.onPermit() && now >= a.permitEnd() {
		return 0
	}
	return ageOf(now, Instant(a.health.steady))
}

// aloneWithoutJury reports whether the jury does not answer, and is not known to share that trouble.
func (a *Agent) aloneWithoutJury() bool { return a.health.ill[kindGossip] != 0 && !a.gossipLost }

// kubeletLive reports whether the kubelet has renewed since the last fence began.
func (a *Agent) kubeletLive() bool {
	return a.health.kubelet.renewedAfter >= a.stableSince && a.health.ill[kindKubelet] == 0
}

// complaint is the trouble that the juror reports a node to have. It reports
// only what it has proof of not having itself, so that shared trouble gets
// nobody tainted.
func (a *Agent) complaint(now Instant, s *subject) Reason {
	suspect := s.last.Suspect
	if now.Since(s.heardAt) >= suspect {
		if a.health.well[kindGossip].lasted(now, suspect) && a.proof(kindGossip) > s.heardAt.Add(suspect/2) {
			return ReasonIsolated
		}
		return ""
	}
	if s.last.Fence.lapsed() && a.steadyFor(now) < a.timing().Grace {
		return "" // They are both coming out of a blackout.
	}
	if s.last.Fence != "" {
		return s.last.Fence
	}
	if now.Since(a.health.restoredAt) < a.timing().Grace {
		return ""
	}
	for kind, since := range s.ill {
		if since.lasted(now, suspect) && a.health.well[kind].lasted(now, a.timing().Grace) && a.proof(troubleKind(kind)) > Instant(since) {
			return kinds[kind].reason
		}
	}
	return ""
}

// proof returns the latest time after which the node knows itself to have been
// free of that kind of trouble.
func (a *Agent) proof(kind troubleKind) Instant {
	switch kind {
	case kindAPI:
		return a.own.committedAt
	case kindGossip:
		return a.peers.answeredAt(a.offer.Jury)
	default:
		return a.health.kubelet.renewedAfter
	}
}

// mustShowAPIWorks reports whether some node is waiting to learn whether it is the
// odd one out. The juror then writes often, since its writes are the evidence.
// A juror that has lately had trouble itself is no witness, and adds no load.
func (a *Agent) mustShowAPIWorks(now Instant) bool {
	t := a.timing()
	return slices.ContainsFunc(a.juror.subjects, func(s *subject) bool {
		if !s.named {
			return false
		}
		if now.Since(s.heardAt) < s.last.Suspect {
			return s.last.Armed && s.last.Fence == "" && s.ill[kindAPI] != 0 && a.health.well[kindAPI].lasted(now, t.Grace)
		}
		l := s.lease
		return l != nil && l.State == Armed && !l.Held && l.Trouble.Has(TroubleGossip) &&
			now.Since(s.stillSince) < l.Timing.Term && a.health.ill[kindGossip] == 0
	})
}
