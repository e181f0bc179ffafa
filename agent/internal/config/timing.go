package config

import (
	"fmt"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/picket-dev/picket/agent/internal/core"
)

// Profile names a set of timings that are safe together.
type Profile string

// The profiles, from the quickest failover to the most patient.
const (
	ProfileInstant Profile = "instant"
	ProfileFast    Profile = "fast"
	ProfileDefault Profile = "default"
	ProfileRelaxed Profile = "relaxed"
)

// Timing returns the profile's timings. An unknown profile has the default's.
func (p Profile) Timing() core.Timing {
	const ms, s = time.Millisecond, time.Second
	switch p {
	case ProfileInstant:
		return core.Timing{Term: 600 * ms, Margin: 110 * ms, Heartbeat: 100 * ms, Suspect: 200 * ms, Renewal: 4 * s, Grace: 4 * s}
	case ProfileFast:
		return core.Timing{Term: 2 * s, Margin: 500 * ms, Heartbeat: 200 * ms, Suspect: 600 * ms, Renewal: 4 * s, Grace: 4 * s}
	case ProfileRelaxed:
		return core.Timing{Term: 30 * s, Margin: 3 * s, Heartbeat: 3 * s, Suspect: 9 * s, Renewal: 10 * s, Grace: 20 * s}
	default:
		return core.Timing{Term: 5 * s, Margin: s, Heartbeat: 500 * ms, Suspect: 1500 * ms, Renewal: 10 * s, Grace: 10 * s}
	}
}

// timings is a [core.Timing] as the file has it.
type timings struct {
	Term      time.Duration `yaml:"term" is:"term"`
	Margin    time.Duration `yaml:"margin" is:"margin"`
	Heartbeat time.Duration `yaml:"heartbeat" is:"heartbeat"`
	Suspect   time.Duration `yaml:"suspectAfter" is:"suspectAfter"`
	Renewal   time.Duration `yaml:"renewal" is:"renewal"`
	Grace     time.Duration `yaml:"grace" is:"grace"`
}

// checkTimings refuses timings that are unsafe together. The margin is judged
// without a watchdog's timeout, which is spent before the stop begins.
func (t timings) checkTimings(at *yaml.Node, profile Profile) error {
	say := func(key string, d time.Duration) string {
		if lineOf(at, key) == 0 {
			return fmt.Sprintf("%s (%v, from profile %s)", key, d, profile)
		}
		return fmt.Sprintf("%s (%v)", key, d)
	}
	term, suspect := say("term", t.Term), say("suspectAfter", t.Suspect)

	// suspectAfter ≤ term / 3. A node that lives on writes starts one when its
	// permit is suspectAfter old, and has the rest of the term to commit it.
	if 3*t.Suspect > t.Term {
		return errorAt(lineOf(at, "term", "suspectAfter"),
			"%s is over a third of %s, which leaves too little time for a Lease write; lower suspectAfter to %v or raise term to %v",
			suspect, term, (t.Term / 3).Truncate(time.Millisecond), 3*t.Suspect)
	}
	// heartbeat ≤ suspectAfter / 2.
	if 2*t.Heartbeat > t.Suspect {
		return errorAt(lineOf(at, "heartbeat", "suspectAfter"),
			"%s is over half of %s, so one lost packet would raise an alarm; lower heartbeat to %v or raise suspectAfter to %v",
			say("heartbeat", t.Heartbeat), suspect, t.Suspect/2, 2*t.Heartbeat)
	}
	// A node lengthens a margin that is too short for its own pods.
	if least := core.Timing(t).Drift() + core.TimeToSilence; t.Margin < least {
		return errorAt(lineOf(at, "margin", "term"),
			"%s does not cover 1%% of %s for clock drift plus %v for packets on their way, so a pod could overlap its replacement; raise margin to %v",
			say("margin", t.Margin), term, core.TimeToSilence, least)
	}
	// grace ≥ 2 × suspectAfter. Jurors must notice a shared outage, and say so,
	// before a node concludes that it is the odd one out.
	if t.Grace < 2*t.Suspect {
		return errorAt(lineOf(at, "grace", "suspectAfter"),
			"%s is under twice %s, so a node could take a shared outage for its own; raise grace to %v",
			say("grace", t.Grace), suspect, 2*t.Suspect)
	}
	return nil
}
