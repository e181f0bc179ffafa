package core

import "time"

// This file decides when routine work is done. Each wake-up costs an idle agent more than the
// work that it then does, so all agents send their heartbeats at the same moments, and each
// handles its own and its subjects' in one go. No promise depends on that.

// rhythm is when the heartbeats go out.
type rhythm struct {
	// last is when they last did, and next when they are to. due sends them at once.
	last, next Instant
	due        bool
	// wall is by how much the wall clock is ahead of the node's own, or zero if that is not known.
	wall time.Duration
}

// Align gives the time since 1970. A clock that is wrong only costs CPU.
func (a *Agent) Align(now Instant, wall time.Duration) { a.rhythm.wall = wall - time.Duration(now) }

// beat reports whether heartbeats are due, and plans the next for no more than one interval later.
func (r *rhythm) beat(now Instant, every time.Duration) bool {
	if !r.due && now < r.wake(every) {
		return false
	}
	r.last, r.next, r.due = now, now.Add(every), false
	// The two clocks are not read at one instant, so a beat may seem a little early.
	if late := (time.Duration(now) + r.wall) % every; r.wall != 0 && late > 0 && late < every-time.Millisecond {
		r.next = now.Add(every - late)
	}
	return true
}

func (r *rhythm) wake(every time.Duration) Instant { return min(r.next, r.last.Add(every)) }

// routineDue reports whether it is time to repeat a request. Each agent waits a little longer, by an amount
// of its own, so that the cluster's requests do not come in bursts as its heartbeats do.
func (a *Agent) routineDue(now, last Instant, every time.Duration, out *Output) bool {
	if a.rhythm.wall == 0 {
		return now.Since(last) >= every
	}
	every += time.Duration(a.epoch % uint64(min(a.timing().Heartbeat, every/20)))
	if now.Since(last) < every {
		out.Wake = min(out.Wake, last.Add(every))
	}
	return now.Since(last) >= every
}

// wakeForSilences has the agent look when a silence begins to count. Between two rounds of
// heartbeats nothing else would wake it, and each such wait would grow by a round.
func (a *Agent) wakeForSilences(now Instant, out *Output) {
	t := a.timing()
	wakeAt := func(at Instant) {
		if at > now {
			out.Wake = min(out.Wake, at)
		}
	}
	wakeAt(a.peers.answeredAt(a.offer.Jury).Add(t.Suspect))
	for _, s := range a.juror.subjects {
		wakeAt(s.heardAt.Add(s.last.Suspect))
	}
	if a.aloneWithoutJury() {
		wakeAt(a.gossipLostAt().Add(t.Term))
	}
	if a.mustShowAPIWorks(now) {
		wakeAt(a.own.committedAt.Add(t.Suspect))
	}
}
