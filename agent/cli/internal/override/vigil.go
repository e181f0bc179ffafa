package override

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// ErrAlive is the refusal to release a node that is evidently running.
var ErrAlive = errors.New("it is not powered off")

// sighting is what the API shows of a node at one moment.
type sighting struct {
	nodeUID core.NodeUID
	bootID  core.BootID
	// kubelet is the version of the kubelet's Lease, and kubeletTerm its duration.
	kubelet     string
	kubeletTerm time.Duration
	// jurors has the Leases that can be read.
	jurors map[core.NodeName]core.Lease
	lease  core.Lease
}

// vigil is how long a node must give no sign. It outlasts the permit of the node's last
// write (rule 9), one renewal of its agent and of each juror, and one of its kubelet's,
// which come every quarter of that Lease's duration.
func (s sighting) vigil() time.Duration {
	t := s.lease.Timing
	renewal := max(t.Renewal, s.kubeletTerm/4)
	for _, juror := range s.jurors {
		renewal = max(renewal, juror.Timing.Renewal)
	}
	return max(t.Term+t.Margin, renewal+t.Suspect)
}

// fit refuses a node whose Lease nobody should revoke.
func (s sighting) fit() error {
	switch {
	case s.lease.NodeUID != s.nodeUID:
		return errors.New("its Lease belongs to an earlier Node of that name")
	case s.lease.Reason == core.ReasonDryRun:
		return errors.New("dryRun is set, under which picket deletes nothing; use the taint node.kubernetes.io/out-of-service")
	}
	return nil
}

// signOfLife compares versions and never timestamps, so no clock has to be right.
func (s sighting) signOfLife(first sighting) error {
	switch {
	case s.lease.UID != first.lease.UID || s.lease.Renewed != first.lease.Renewed:
		return fmt.Errorf("%w: its agent has just written its Lease", ErrAlive)
	case s.kubelet != first.kubelet:
		return fmt.Errorf("%w: its kubelet has just renewed its Lease", ErrAlive)
	case s.bootID != first.bootID || s.nodeUID != first.nodeUID:
		return fmt.Errorf("%w: it has just booted", ErrAlive)
	}
	return nil
}

// heard returns the sign of life that jurors give at the end of the vigil. Only one that
// has written meanwhile counts. One with gossip trouble reports no silence, so from it
// an empty report says nothing.
func (s sighting) heard(first sighting) error {
	for _, seat := range s.lease.Jury {
		juror, found := s.jurors[seat.Node]
		if !found || juror.Renewed == first.jurors[seat.Node].Renewed {
			continue
		}
		for _, report := range juror.Reports {
			switch {
			case report.Node != s.lease.Node || report.Reason == core.ReasonIsolated:
			case report.Reason == "" && juror.Trouble.Has(core.TroubleGossip):
			case report.Reason == "":
				return fmt.Errorf("%w: its juror %s hears it", ErrAlive, seat.Node)
			default:
				return fmt.Errorf("%w: its juror %s hears from it that %s", ErrAlive, seat.Node, marks.Explain(report.Reason))
			}
		}
	}
	return nil
}

// doubt says why picket has no proof of its own that the node's pods have stopped.
func (s sighting) doubt() string {
	lease := &s.lease
	switch votes, needed := s.votes(), lease.Jury.Votes(); {
	case lease.BootID != s.bootID:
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

func (s sighting) votes() (votes int) {
	for _, seat := range s.lease.Jury {
		juror := s.jurors[seat.Node]
		if juror.Juror == seat.ID && slices.ContainsFunc(juror.Reports, func(r core.Report) bool {
			return r.Node == s.lease.Node && r.Vote == s.lease.Stamp()
		}) {
			votes++
		}
	}
	return votes
}

// warning is what the operator's word has to make up for.
func (s sighting) warning() string {
	return "If the node has power, its pods may run twice: " + s.doubt() + ". Writes that it has queued may also still reach their volumes."
}

// revocation is the Lease to write, on condition of the UID and version last seen. It
// lists no further pod: the controller does that by rules 12 and 13, as for latecomers.
// The operator vouches for the boot that the Node shows, and for no later one, and
// stands in for the agent's pod (rule 15). A machine that is off has no queued writes (rule 18).
func (s sighting) revocation() core.Lease {
	lease := s.lease
	lease.State, lease.Reason, lease.Detail, lease.Incomplete = core.Revoked, core.ReasonPoweredOff, "", false
	lease.BootID, lease.AgentPod, lease.Stuck = s.bootID, "", nil
	lease.Revision++
	return lease
}
