package fence

import "github.com/picket-dev/picket/fence/internal/volumes"

// PodUID names a pod as its cgroup does: by the API's UID or, for a static
// pod, by the hash that the kubelet gave it.
type PodUID string

// Action is what a fence does to one pod. A later action includes the
// guarantee of every earlier one.
type Action uint8

const (
	// Run leaves the pod alone, and undoes an earlier hold or pause.
	Run Action = iota
	// Pause freezes the pod and blocks its traffic. Its processes survive, unless the
	// block cannot be made: the pod is then killed.
	Pause
	// Kill ends the pod's processes, cuts its network, resets its clients and keeps it from starting.
	Kill
	// Discard is Kill, and also gives up the volumes that only discarded pods use, with
	// their unwritten pages: it fails their queues or shuts them down. Such a pod cannot resume.
	Discard
)

// Order is the state in which a Fence holds the node's pods.
type Order struct {
	// Serial is the caller's name for this order. A Report repeats it.
	Serial uint64
	// Pods gives the action for each pod that the caller knows.
	Pods map[PodUID]Action
	// Others applies to every other pod cgroup, empty and future ones included.
	// It never applies to static pods or to pods of Config.OwnNamespace.
	Others Action
	// Sealed lists the stopped pods that may be replaced at any moment. The traffic of their
	// volumes is dropped. Unless they are discarded, a later order lets the queued writes go on.
	Sealed []PodUID `json:",omitempty"`
}

// Report says how far an Order has been carried out.
type Report struct {
	// Serial is that of the order which the report describes.
	Serial uint64
	// Stopped means that the kernel shows no task that could run in any pod that the
	// order stops, that paused pods are blocked, and that their volumes have been looked at.
	Stopped bool
	// Unsafe lists the sealed and discarded pods whose queued writes could still reach a volume.
	Unsafe []PodUID
	// Verified means Stopped, with no pod unsafe.
	Verified bool
	// Problems says, for people, what is not verified and what else went wrong.
	Problems []string
	// Present lists the pods that have a cgroup, a mounted volume or a seal on the node.
	Present []PodUID
	// Spent lists the present pods that have lost a volume to Discard.
	Spent []PodUID
	// Sealed lists the pods whose volumes a seal holds up.
	Sealed []PodUID
	// Stuck lists the volumes of discarded pods that stay sealed.
	Stuck []StuckVolume
	// Inside and Outside list the pods that the runtime has been found to run inside, and outside,
	// their cgroups. Nothing in a Report vouches for one that is outside.
	Inside, Outside []PodUID
	// Survey is nil until the node's volumes have been traced. It must not be changed.
	Survey *Survey
}

type (
	// Survey says what a fence could do about each of the node's volumes.
	Survey = volumes.Survey
	// Volume is one of them.
	Volume = volumes.Volume
	// StuckVolume is one whose queue is not proven empty.
	StuckVolume = volumes.Stuck
	// Seal is a seal that is in force.
	Seal = volumes.Seal
	// Obstacle is why a volume cannot be fenced.
	Obstacle = volumes.Obstacle
)

// The obstacles.
const (
	UnknownTransport = volumes.UnknownTransport
	NoShutdown       = volumes.NoShutdown
	SharedWithHost   = volumes.SharedWithHost
)
