package guard

import "time"

// state is everything that agent and guard race for, in one word, so that one
// compare-and-swap decides between firing and extending. The low bits are the
// deadline in nanoseconds, which is enough for 18 years of uptime.
type state uint64

const (
	armed state = 1 << (63 - iota)
	// fired: the deadline passed, or the agent fenced the node.
	fired
	// adopted: the present agent has made the fence its own, and so may end it.
	adopted
	// verified: the present agent has verified the fence.
	verified
	// secondPage selects the page of orders that goes with this state.
	secondPage

	deadlineBits = secondPage - 1
)

func (s state) is(flags state) bool { return s&flags == flags }

func (s state) deadline() time.Duration { return time.Duration(s & deadlineBits) }

func (s state) page() int {
	if s.is(secondPage) {
		return 1
	}
	return 0
}

// at returns the state with a passed deadline fired.
func (s state) at(now time.Duration) state {
	if s.is(armed) && now >= s.deadline() {
		return s | fired
	}
	return s
}

// latched reports a fence that the agent has yet to adopt.
func (s state) latched() bool { return s.is(fired) && !s.is(adopted) }

// mayRun reports whether the node is safe without any fence.
func (s state) mayRun(now time.Duration) bool { return !s.is(armed) || now < s.deadline() }

// posted returns the state that p asks for, with the first page selected.
func posted(p Post) state {
	s := state(min(max(p.Deadline, 0), time.Duration(deadlineBits)))
	if p.Armed {
		s |= armed
	}
	if p.Fenced {
		s |= fired | adopted
		if p.Verified {
			s |= verified
		}
	}
	return s
}
