package core

import "time"

// Heartbeat is a node's request for a grant, or a probe when it asks for none.
type Heartbeat struct {
	Node NodeName `json:"node"`
	Echo Echo     `json:"echo"`
	// Committed is the last revision that the node knows was committed (rule 2).
	Committed Stamp `json:"committed,omitzero"`
	// Fence is set while the node is fenced. It then asks for nothing (rule 11), unless
	// Resume is set too (rule 21).
	Fence  Reason `json:"fence,omitempty"`
	Resume bool   `json:"resume,omitempty"`
	// Stopped means that the fence is verified, and that only a later write than Committed can end it (rule 27).
	Stopped bool `json:"stopped,omitempty"`
	// Booting is set during the boot hold. The node asks for grants as usual.
	Booting bool `json:"booting,omitempty"`
	// Named says that the receiver is, or may be, in the node's jury.
	Named bool `json:"named,omitempty"`
	// Armed says that the node's pods depend on its permit.
	Armed   bool    `json:"armed,omitempty"`
	Trouble Trouble `json:"trouble,omitempty"`
	// Suspect is the node's own Timing.Suspect.
	Suspect time.Duration `json:"suspectNs"`
}

// Echo ties a Reply to the moment at which its Heartbeat was sent. A late,
// repeated or replayed Reply therefore extends nothing (rule 1).
type Echo struct {
	// Epoch is random for each start of the agent.
	Epoch uint64  `json:"epoch"`
	Sent  Instant `json:"sentNs"`
}

// Reply is a juror's answer to a Heartbeat.
type Reply struct {
	Node NodeName `json:"node"`
	// Juror is empty while the juror is recovering its votes.
	Juror   JurorID `json:"juror,omitempty"`
	Echo    Echo    `json:"echo"`
	Granted bool    `json:"granted,omitempty"`
	Trouble Trouble `json:"trouble,omitempty"`
	// Ahead is set when the juror knows of a later revision than the heartbeat's.
	Ahead Revision `json:"ahead,omitempty"`
	// CommitAge and KubeletAge say how long ago the juror last had proof that its
	// API and its kubelet work. Zero means no proof. An absence of Trouble is not
	// enough, because a juror may be slower to notice a shared outage.
	CommitAge  time.Duration `json:"commitAgeNs,omitempty"`
	KubeletAge time.Duration `json:"kubeletAgeNs,omitempty"`

	// The rest is for a node that is fenced or booting. Willing means that the juror would grant it a
	// permit again, and Revoked that it has read a revocation which the node may not have.
	Willing bool `json:"willing,omitempty"`
	Revoked bool `json:"revoked,omitempty"`
	// SteadyFor is how long it is since the juror was itself cut off. Zero means that it still is.
	SteadyFor time.Duration `json:"steadyForNs,omitempty"`
}

// ageOf and proofAt carry an Instant between machines as an age.
func ageOf(now, proof Instant) time.Duration {
	if proof == 0 {
		return 0
	}
	return max(now.Since(proof), 1)
}

func proofAt(asked Instant, age time.Duration) Instant {
	if age <= 0 {
		return 0
	}
	return max(asked.Add(-age), 0)
}
