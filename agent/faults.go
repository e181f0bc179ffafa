package agent

import (
	"fmt"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// crashLimit is how many crashes within a minute disarm the node, and
	// crashPenalty for how long the agent must then run before it arms again.
	crashLimit   = 3
	crashPenalty = time.Minute
)

// faults is what is wrong with the agent itself, by the reason that it disarms for.
type faults map[core.Reason]fault

type fault struct {
	detail string
	since  core.Instant
}

// set records or clears a fault, and reports whether that is news.
func (f *faults) set(reason core.Reason, err error) (changed bool) {
	old, had := (*f)[reason]
	if err == nil {
		delete(*f, reason)
		return had
	}
	if *f == nil {
		*f = faults{}
	}
	if !had {
		old.since = clock.Now()
	}
	(*f)[reason] = fault{err.Error(), old.since}
	return old.detail != err.Error()
}

func (f *faults) has(reason core.Reason) bool {
	_, found := (*f)[reason]
	return found
}

func (n *node) noteCrashes(crashes int) {
	if crashes >= crashLimit {
		n.faults.set(core.ReasonCrashLoop, fmt.Errorf("%d crashes within a minute", crashes))
	}
}

// unfit returns the gravest reason why the node should not be armed. The faults
// that every start has for a moment keep it from arming, and count as more than
// that only once they have lasted a term.
func (n *node) unfit(now core.Instant) (reason core.Reason, detail string) {
	if f, found := n.faults[core.ReasonCrashLoop]; found && now.Since(f.since) > crashPenalty {
		n.faults.set(core.ReasonCrashLoop, nil)
	}
	if n.config.DryRun {
		n.faults.set(core.ReasonGuardUnavailable, nil)
	} else {
		n.faults.set(core.ReasonGuardUnavailable, n.enforcer.link.Check())
	}

	for _, reason := range [...]core.Reason{core.ReasonBadConfig, core.ReasonCrashLoop, core.ReasonDiskFailed} {
		if f, found := n.faults[reason]; found {
			return reason, f.detail
		}
	}
	for _, early := range [...]core.Reason{core.ReasonGuardUnavailable, core.ReasonGossipUnavailable, core.ReasonFenceUnavailable} {
		if f, found := n.faults[early]; found {
			if now.Since(f.since) >= n.config.Timing.Term {
				return early, f.detail
			}
			reason = core.ReasonStarting
		}
	}
	return reason, ""
}
