package protocol

import (
	"cmp"

	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Stall tells an observer in the downstream whether the agents are pausing pods.
type Stall struct {
	serial uint64
	timing Timing
	since  core.Instant
}

// Read takes in an uncached read, and reports whether the link has stalled for as
// long as the shortest permit. That may be over already, if the API was down too.
// An observer that was alone in losing the API finds many renewals, and no stall.
func (s *Stall) Read(now core.Instant, r Record) bool {
	if r.Serial == 0 {
		// The Lease is gone or spoilt, which renews nothing.
		r.Serial, r.Term = s.serial, cmp.Or(s.timing.Term, config.DefaultLinkTerm)
	}
	stalled := s.since != 0 && r.Serial >= s.serial && r.Serial <= s.serial+2 && now.Since(s.since) >= r.Term-2*r.Interval()
	if s.since == 0 || r.Serial != s.serial {
		s.serial, s.since = r.Serial, now
	}
	s.timing = r.Timing
	return stalled
}
