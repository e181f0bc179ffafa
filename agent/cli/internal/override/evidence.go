package override

import (
	"errors"
	"fmt"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// ErrAlive is the refusal to release a node that is evidently running.
var ErrAlive = errors.New("it is not powered off")

// refusal words an objection, and returns nil for none.
func refusal(o core.Objection) error {
	switch o.Kind {
	case core.ObjectionOtherNode:
		return errors.New("its Lease belongs to an earlier Node of that name")
	case core.ObjectionDryRun:
		return errors.New("dryRun is set, under which picket deletes nothing; use the taint node.kubernetes.io/out-of-service")
	case core.ObjectionAgentWrote:
		return fmt.Errorf("%w: its agent has just written its Lease", ErrAlive)
	case core.ObjectionKubeletWrote:
		return fmt.Errorf("%w: its kubelet has just renewed its Lease", ErrAlive)
	case core.ObjectionBooted:
		return fmt.Errorf("%w: it has just booted", ErrAlive)
	case core.ObjectionHeard:
		if o.Trouble == "" {
			return fmt.Errorf("%w: its juror %s hears it", ErrAlive, o.Juror)
		}
		return fmt.Errorf("%w: its juror %s hears from it that %s", ErrAlive, o.Juror, marks.Explain(o.Trouble))
	}
	return nil
}

// doubt says why picket has no proof of its own that the node's pods have stopped.
func doubt(s core.Sighting) string {
	lease := &s.Lease
	switch votes, needed := s.Votes(), lease.Jury.Votes(); {
	case lease.BootID != s.BootID:
		return "it has booted since its agent last wrote"
	case lease.State == core.Disarmed:
		return "it is disarmed, so it does not stop its pods when it is cut off"
	case lease.Incomplete:
		return "it has reported that it could not stop its pods"
	case len(lease.Unfenceable) > 0:
		return "it cannot fence " + table.Count(len(lease.Unfenceable), "pod") + " with volumes, which may still run"
	case lease.State == core.Armed && votes < needed:
		return fmt.Sprintf("it has %d of the %d votes that a release takes, and runs on if it is cut off together with its other jurors", votes, needed)
	}
	return "a node runs its pods again when its agent is removed"
}

// warning is what the operator's word has to make up for.
func warning(s core.Sighting) string {
	return "If the node has power, its pods may run twice: " + doubt(s) + ". Writes that it has queued may also still reach their volumes."
}
