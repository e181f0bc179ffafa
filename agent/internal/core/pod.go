package core

import (
	"slices"
	"time"
)

// Mode is how a pod asks to be treated when its node fences.
type Mode string

// The values of the label picket.dev/mode.
const (
	ModeFence  Mode = "fence"
	ModeStrict Mode = "strict"
	ModePause  Mode = "pause"
	ModeExempt Mode = "exempt"
)

// Pod is what decisions need to know about a pod.
type Pod struct {
	UID  PodUID `json:"uid"`
	Mode Mode   `json:"mode"`
	// Pinned pods belong to their node and are never released: static pods,
	// DaemonSet pods and picket's own.
	Pinned bool `json:"pinned,omitempty"`
	// Owned means that something would recreate the pod if it were deleted.
	Owned bool `json:"owned,omitempty"`
	// Tied means that its replacement could run on no other node, as with a local volume.
	// It is stopped like any other, and never released.
	Tied bool `json:"tied,omitempty"`
	// HasVolume means that it has a volume which another node could mount.
	HasVolume bool `json:"hasVolume,omitempty"`
	// OwnRuntime means that it names a RuntimeClass, which may run it outside its cgroup.
	OwnRuntime bool `json:"ownRuntime,omitempty"`
	// OwnDevices means that it has a device or the host's network, through which it may send past the kernel's deadline.
	OwnDevices bool `json:"ownDevices,omitempty"`
	// Finished pods have succeeded or failed.
	Finished bool `json:"finished,omitempty"`
	// Priority orders releases.
	Priority int32 `json:"priority,omitempty"`
	// PauseLimit is the longest pause that its liveness probes are sure to
	// forgive. Zero means that it has none.
	PauseLimit time.Duration `json:"pauseLimitNs,omitempty"`
}

func (p Pod) movable() bool { return p.Owned && !p.Pinned }

// needsPromise reports whether the pod is released only on its node's word that it can be fenced (rule 18).
func (p Pod) needsPromise() bool { return p.HasVolume || p.OwnRuntime }

// Action is what a fence does to one pod.
type Action uint8

// The actions, from the mildest. Discard also gives up the pod's volumes,
// so that no queued write can ever reach them.
const (
	Run Action = iota
	Pause
	Kill
	Discard
)

// Order is the state in which the node's pods are to be held.
type Order struct {
	// Serial changes when the order does.
	Serial uint64
	Pods   map[PodUID]Action
	// Others applies to pods that the agent does not know.
	Others Action
	// Sealed lists the stopped pods whose volumes' traffic is to be dropped (rule 19).
	Sealed []PodUID
}

// Progress is the fence's account of an Order.
type Progress struct {
	Serial uint64
	// Verified means that nothing which the order stops can still run.
	Verified bool
	// Unsafe lists the sealed and discarded pods whose queued writes could still reach a volume.
	Unsafe []PodUID
	// Sealed lists the pods whose volumes a seal holds up.
	Sealed []PodUID
	// Problem says for people what is wrong.
	Problem string
	// Present lists the pods from the API that have a cgroup, a mount or a seal on the node.
	Present []PodUID
	// Spent lists the pods that have lost a volume, and so cannot resume.
	Spent []PodUID
	// Stuck lists the volumes that have stayed sealed, although they were given up.
	Stuck []StuckVolume
	// Survey is nil unless the fence has made a new one.
	Survey *Survey
}

func (o Order) action(uid PodUID) Action {
	if action, ok := o.Pods[uid]; ok {
		return action
	}
	return o.Others
}

// Sets of pods are short slices. These functions never modify their arguments,
// and return the first one itself when it is the answer.

func subset(a, b []PodUID) bool {
	return !slices.ContainsFunc(a, func(uid PodUID) bool { return !slices.Contains(b, uid) })
}

func intersect(a, b []PodUID) []PodUID {
	if subset(a, b) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(uid PodUID) bool { return !slices.Contains(b, uid) })
}

func without(a, b []PodUID) []PodUID {
	inB := func(uid PodUID) bool { return slices.Contains(b, uid) }
	if !slices.ContainsFunc(a, inB) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), inB)
}

func union(a, b []PodUID) []PodUID {
	if subset(b, a) {
		return a
	}
	both := slices.Concat(a, b)
	slices.Sort(both)
	return slices.Compact(both)
}
