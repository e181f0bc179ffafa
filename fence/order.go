package fence

// PodUID names a pod as its cgroup does: by the API's UID or, for a static
// pod, by the hash that the kubelet gave it.
type PodUID string

// Action is what a fence does to one pod. A later action includes the
// guarantee of every earlier one.
type Action uint8

const (
	// Run leaves the pod alone, and undoes an earlier hold or pause.
	Run Action = iota
	// Pause freezes the pod and blocks its addresses. Its processes survive.
	Pause
	// Kill ends the pod's processes, cuts its network and keeps it from starting.
	Kill
	// Discard is Kill, and also shuts down the filesystems of block volumes that
	// only discarded pods use, without flushing. Such a pod cannot resume.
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
}

// Report says how far an Order has been carried out.
type Report struct {
	// Serial is that of the order which the report describes.
	Serial uint64
	// Verified means that the kernel shows no task that could run in any pod that
	// the order stops, and that the volumes of discarded pods are shut down.
	Verified bool
	// Problems says, for people, what is not verified and what else went wrong.
	Problems []string
	// Present lists the pods that have a cgroup or a mounted volume on the node.
	Present []PodUID
	// Spent lists the present pods that have lost a volume to Discard.
	Spent []PodUID
}
