package config

import (
	"fmt"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// Profile names a set of timings that are safe together.
type Profile string

// The profiles, from the quickest failover to the most patient.
const (
	ProfileFast    Profile = "fast"
	ProfileDefault Profile = "default"
	ProfileRelaxed Profile = "relaxed"
)

// Timing returns the profile's timings. An unknown profile has the default's.
func (p Profile) Timing() core.Timing {
	const ms, s = time.Millisecond, time.Second
	switch p {
	case ProfileFast:
		return core.Timing{Term: 2 * s, Margin: 500 * ms, Heartbeat: 200 * ms, Suspect: 600 * ms, Renewal: 4 * s, Grace: 4 * s}
	case ProfileRelaxed:
		return core.Timing{Term: 30 * s, Margin: 3 * s, Heartbeat: 3 * s, Suspect: 9 * s, Renewal: 10 * s, Grace: 20 * s}
	default:
		return core.Timing{Term: 5 * s, Margin: s, Heartbeat: 500 * ms, Suspect: 1500 * ms, Renewal: 10 * s, Grace: 10 * s}
	}
}

// timeToStop is the least that a margin must leave for noticing the deadline
// and freezing every pod.
const timeToStop = 250 * time.Millisecond

// timingKey is one timing, with the range that makes sense whatever the others are.
type timingKey struct {
	name     string
	value    *time.Duration
	min, max time.Duration
}

func timingKeys(t *core.Timing) []timingKey {
	return []timingKey{
		{"term", &t.Term, core.MinTerm, 5 * time.Minute},
		{"margin", &t.Margin, timeToStop, 5 * time.Minute},
		{"heartbeat", &t.Heartbeat, 50 * time.Millisecond, 30 * time.Second},
		{"suspectAfter", &t.Suspect, 100 * time.Millisecond, 100 * time.Second},
		{"renewal", &t.Renewal, time.Second, time.Minute},
		{"grace", &t.Grace, time.Second, 10 * time.Minute},
	}
}

// checkTiming refuses timings that are unsafe together. The margin is judged
// without a watchdog's timeout, which is spent before the stop begins.
func checkTiming(t core.Timing, profile Profile, at lines) error {
	say := func(key string, d time.Duration) string {
		if at[key] == 0 {
			return fmt.Sprintf("%s (%v, from profile %s)", key, d, profile)
		}
		return fmt.Sprintf("%s (%v)", key, d)
	}
	term, suspect := say("term", t.Term), say("suspectAfter", t.Suspect)

	// suspectAfter ≤ term / 3. A node that lives on writes starts one when its
	// permit is suspectAfter old, and has the rest of the term to commit it.
	if 3*t.Suspect > t.Term {
		return errorAt(at.last("term", "suspectAfter"),
			"%s is over a third of %s, which leaves too little time for a Lease write; lower suspectAfter to %v or raise term to %v",
			suspect, term, (t.Term / 3).Truncate(time.Millisecond), 3*t.Suspect)
	}
	// heartbeat ≤ suspectAfter / 2.
	if 2*t.Heartbeat > t.Suspect {
		return errorAt(at.last("heartbeat", "suspectAfter"),
			"%s is over half of %s, so one lost packet would raise an alarm; lower heartbeat to %v or raise suspectAfter to %v",
			say("heartbeat", t.Heartbeat), suspect, t.Suspect/2, 2*t.Heartbeat)
	}
	// margin ≥ term / 100 + timeToStop.
	if least := t.Term/100 + timeToStop; t.Margin < least {
		return errorAt(at.last("margin", "term"),
			"%s does not cover 1%% of %s for clock drift plus %v to stop the pods, so a pod could overlap its replacement; raise margin to %v",
			say("margin", t.Margin), term, timeToStop, least)
	}
	// grace ≥ 2 × suspectAfter. Jurors must notice a shared outage, and say so,
	// before a node concludes that it is the odd one out.
	if t.Grace < 2*t.Suspect {
		return errorAt(at.last("grace", "suspectAfter"),
			"%s is under twice %s, so a node could take a shared outage for its own; raise grace to %v",
			say("grace", t.Grace), suspect, 2*t.Suspect)
	}
	return nil
}
