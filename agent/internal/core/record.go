package core

import (
	"net/netip"
	"time"
)

type (
	// NodeName names a node, and so its Lease.
	NodeName string
	// NodeUID is the UID of a Node object.
	NodeUID string
	// BootID is the kernel's name for one boot of a node.
	BootID string
	// LeaseUID is the UID of a Lease object.
	LeaseUID string
	// PodUID names a pod as its cgroup does.
	PodUID string
	// VolumeName names an attached volume as a Node's status does.
	VolumeName string
	// JurorID names one store of votes. A juror whose votes are lost for good
	// gets a new one, and so drops out of every jury (rule 16).
	JurorID string
	// PublicKey is an X25519 key in unpadded URL-safe base64.
	PublicKey string
	// Revision counts the writes to one node's Lease. It may skip, and never repeats.
	Revision uint64
)

// State is what a node's Lease says may be done to its pods.
type State string

// The states of a Lease.
const (
	// Disarmed: the node does not fence, so nothing is ever released from it.
	Disarmed State = "disarmed"
	// Armed: the node stops its pods when its permit ends.
	Armed State = "armed"
	// Fenced: the node has stopped its pods, and has verified that.
	Fenced State = "fenced"
	// Revoked: the listed pods are released. Only the node leaves this state.
	Revoked State = "revoked"
)

// Self is what an agent says about where and what it is.
type Self struct {
	Node    NodeName `json:"node"`
	NodeUID NodeUID  `json:"nodeUID"`
	BootID  BootID   `json:"bootID"`
	// AgentPod is empty for an agent that does not run in a pod.
	AgentPod PodUID         `json:"agentPod,omitempty"`
	Zone     string         `json:"zone,omitempty"`
	Address  netip.AddrPort `json:"address,omitzero"`
	// KeyID is a fingerprint of the gossip key, so that a mismatch can be named.
	KeyID string `json:"keyID,omitempty"`
	// Etcd is empty unless the node has been asked about its member of etcd.
	Etcd EtcdAnswer `json:"etcd,omitzero"`
	// PublicKey authenticates the agent's gossip.
	PublicKey PublicKey `json:"publicKey,omitempty"`
	// KeyRing is a fingerprint of all its keys in their order, for a rotation to wait on.
	KeyRing string `json:"keyRing,omitempty"`
}

// Record is the content of a node's Lease.
type Record struct {
	Self
	State State `json:"state"`
	// Reason says why the node is disarmed, or why it fenced.
	Reason Reason `json:"reason,omitempty"`
	// Detail explains Reason or an incomplete fence to people.
	Detail   string   `json:"detail,omitempty"`
	Revision Revision `json:"revision"`
	// Renewed is the revision of the node's own last write. Unlike Revision it
	// does not move when the controller writes, so it is a sign of life.
	Renewed Revision `json:"renewed"`
	Timing  Timing   `json:"timing"`
	Jury    Jury     `json:"jury,omitempty"`
	// Spared lists exempt pods that a fence leaves running (rule 13).
	Spared []PodUID `json:"spared,omitempty"`
	// Fenceable lists the pods with volumes whose queued writes the node can keep from
	// the storage. No other pod with a volume is released once it has started (rule 18).
	Fenceable []PodUID `json:"fenceable,omitempty"`
	// Unfenceable names the pods for which it cannot. They are in Spared too.
	Unfenceable []UnfenceablePod `json:"unfenceable,omitempty"`
	// Tied lists the pods that could run on no other node. They are stopped, and not released.
	Tied []PodUID `json:"tied,omitempty"`
	// Stuck names the volumes that stay sealed, because their queues are not proven empty.
	Stuck []StuckVolume `json:"stuck,omitempty"`

	// Held means that the node is holding its pods, verified or not.
	Held bool `json:"held,omitempty"`
	// Incomplete means that it has failed to verify that hold for a whole term.
	Incomplete bool `json:"incomplete,omitempty"`
	// Orphaned means that an earlier Lease was lost during that hold (rule 16).
	Orphaned bool `json:"orphaned,omitempty"`
	// WouldFence is the verdict that a dry run is withholding.
	WouldFence Reason  `json:"wouldFence,omitempty"`
	Trouble    Trouble `json:"trouble,omitempty"`
	// KubeletAge is how long before this write the kubelet was last known to
	// renew. Zero means not yet.
	KubeletAge time.Duration `json:"kubeletAgeNs,omitempty"`
	// APISteadyFor is for how long before this write the node has seen no outage of the API (rule 17).
	APISteadyFor time.Duration `json:"apiSteadyForNs,omitempty"`
	// Fences counts recent fences, which lengthen the hold-down.
	Fences int `json:"fences,omitempty"`
	// Settling is what a node that has resumed still waits for.
	Settling Reason `json:"settling,omitempty"`
	// Spent lists pods that the node has stopped for good, and wants deleted.
	Spent []PodUID `json:"spent,omitempty"`
	// Priority is the highest among the pods that could be released. It only orders
	// releases, so it may be a renewal old, or missing.
	Priority int32 `json:"priority,omitempty"`

	Outlook Outlook `json:"outlook,omitzero"`

	// Juror and Reports are the node's part as a juror for others.
	Juror   JurorID  `json:"juror,omitempty"`
	Reports []Report `json:"reports,omitempty"`

	// Released is written by the controller, in state Revoked only (rule 12).
	Released []ReleasedPod `json:"released,omitempty"`
}

// Report is what a juror says about one node that has named it.
type Report struct {
	Node NodeName `json:"node"`
	// Reason is the node's trouble, or empty when the juror hears it well.
	Reason Reason `json:"reason,omitempty"`
	// Heard is the latest revision that the node's heartbeats have carried.
	Heard Stamp `json:"heard,omitzero"`
	// Vote is the revision that the juror will never grant again.
	Vote Stamp `json:"vote,omitzero"`
}

// Stamp names one revision of one Lease object.
type Stamp struct {
	Lease    LeaseUID `json:"lease"`
	Revision Revision `json:"revision"`
}

// after reports whether s is a later revision of the same Lease.
func (s Stamp) after(other Stamp) bool { return s.Lease == other.Lease && s.Revision > other.Revision }

// ReleasedPod is a pod that its node will never run again.
type ReleasedPod struct {
	UID PodUID `json:"uid"`
	// Addresses are the pod's own. A host-network pod has none.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Volumes   []VolumeName `json:"volumes,omitempty"`
	// Deleted is set once the pod is gone from the API.
	Deleted bool `json:"deleted,omitempty"`
}

// UnfenceablePod is a pod that a fence leaves running because of one of its volumes.
type UnfenceablePod struct {
	UID    PodUID `json:"uid"`
	Reason Reason `json:"reason"`
	// Detail names the volume and the cause for people.
	Detail string `json:"detail,omitempty"`
}

// StuckVolume is a volume that was given up, and may still have writes queued on the node.
type StuckVolume struct {
	// Volume is the name of the PersistentVolume, or of the pod's inline volume.
	Volume string `json:"volume"`
	// Cause and Remedy are for people.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Lease is a Record as the API holds it.
type Lease struct {
	UID LeaseUID
	// Version is the resourceVersion, on which every write is conditional.
	Version string
	Record
}

// Stamp names this revision of the Lease.
func (l *Lease) Stamp() Stamp { return Stamp{l.UID, l.Revision} }

// report returns what the record's node says about another.
func (r *Record) report(on NodeName) (Report, bool) {
	for _, report := range r.Reports {
		if report.Node == on {
			return report, true
		}
	}
	return Report{}, false
}

// AgentLeft reports whether the record is the last of an agent that has disarmed in order to exit.
func (r *Record) AgentLeft() bool {
	return r.State == Disarmed && (r.Reason == ReasonStopped || r.Reason == ReasonShutdown)
}

// stopped reports whether the state says that the node's pods have stopped.
func (s State) stopped() bool { return s == Fenced || s == Revoked }
