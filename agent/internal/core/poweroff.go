package core

import "time"

// This file is `picket release`, which is the second writer of Revoked (rule 20). An
// operator's word that a machine is off takes the place of the votes. That word is stored
// nowhere: it is spent on one conditional write, or it lapses.

// Sighting is what the API shows of a node at one moment. The node's own Lease is read
// after its Node and its kubelet's Lease (rule 14).
type Sighting struct {
	NodeUID NodeUID
	BootID  BootID
	// Kubelet is the version of the kubelet's Lease, and KubeletTerm is its duration.
	Kubelet     string
	KubeletTerm time.Duration
	Lease       Lease
	// Jurors has those of its jurors' Leases that can be read.
	Jurors map[NodeName]Lease
}

// Objection is why a node is not released on an operator's word. The zero value is none.
type Objection struct {
	Kind ObjectionKind
	// Juror is the one that hears the node, and Trouble is what it hears from it.
	Juror   NodeName
	Trouble Reason
}

// ObjectionKind tells objections apart.
type ObjectionKind uint8

// The first two say that nobody should revoke the Lease. The others are signs of life.
const (
	ObjectionOtherNode ObjectionKind = iota + 1
	ObjectionDryRun
	ObjectionAgentWrote
	ObjectionKubeletWrote
	ObjectionBooted
	ObjectionHeard
)

// PowerOffCheck watches a node for signs of life. It compares versions and never
// timestamps, so no wall clock has to be right.
type PowerOffCheck struct {
	first Sighting
	// End is the earliest time at which the last sighting may begin.
	End Instant
}

// NewPowerOffCheck starts from a sighting that has just ended. The check outlasts the permit
// of the node's last write (rule 9), one renewal of its agent and of each juror, and one of
// its kubelet, which renews every quarter of its Lease's duration.
func NewPowerOffCheck(now Instant, first Sighting) (PowerOffCheck, Objection) {
	t := first.Lease.Timing
	renewal := max(t.Renewal, first.KubeletTerm/4)
	for _, juror := range first.Jurors {
		renewal = max(renewal, juror.Timing.Renewal)
	}
	var objection Objection
	switch {
	case first.Lease.NodeUID != first.NodeUID:
		objection.Kind = ObjectionOtherNode
	case first.Lease.Reason == ReasonDryRun:
		objection.Kind = ObjectionDryRun
	}
	return PowerOffCheck{first, now.Add(max(t.wait(), renewal+t.Suspect))}, objection
}

// Decide takes a later sighting, and the time at which that began. It returns a conditional
// write to the Lease, an objection, or neither if the check goes on. Only a sighting that
// begins at End or later needs the jurors.
func (c PowerOffCheck) Decide(began Instant, s Sighting) (*Lease, Objection) {
	switch {
	case s.Lease.UID != c.first.Lease.UID || s.Lease.Renewed != c.first.Lease.Renewed:
		return nil, Objection{Kind: ObjectionAgentWrote}
	case s.Kubelet != c.first.Kubelet:
		return nil, Objection{Kind: ObjectionKubeletWrote}
	case s.BootID != c.first.BootID || s.NodeUID != c.first.NodeUID:
		return nil, Objection{Kind: ObjectionBooted}
	case began < c.End:
		return nil, Objection{}
	}
	if heard := c.heard(s); heard.Kind != 0 {
		return nil, heard
	}
	// The write lists no pod: the controller does that, as for latecomers (rule 12). The
	// operator vouches for the boot that the Node shows and for no later one, and stands in
	// for the agent's pod (rule 15). A machine that is off has no queued writes (rule 18).
	lease := s.Lease
	lease.State, lease.Reason, lease.Detail, lease.Incomplete = Revoked, ReasonPoweredOff, "", false
	lease.BootID, lease.AgentPod, lease.Stuck = s.BootID, "", nil
	lease.Revision++
	return &lease, Objection{}
}

// heard looks for a juror that has written during the check, and hears the node. A juror with
// gossip trouble reports no silence, so an empty report from it says nothing.
func (c PowerOffCheck) heard(s Sighting) Objection {
	for _, seat := range s.Lease.Jury {
		juror := s.Jurors[seat.Node]
		report, reports := juror.report(s.Lease.Node)
		wrote := juror.Renewed != c.first.Jurors[seat.Node].Renewed
		deaf := report.Reason == "" && juror.Trouble.Has(TroubleGossip)
		if reports && wrote && !deaf && report.Reason != ReasonIsolated {
			return Objection{ObjectionHeard, seat.Node, report.Reason}
		}
	}
	return Objection{}
}

// Votes counts the votes on the node.
func (s Sighting) Votes() (votes int) {
	for _, seat := range s.Lease.Jury {
		if juror := s.Jurors[seat.Node]; seat.HasVoted(&juror.Record, &s.Lease) {
			votes++
		}
	}
	return votes
}
