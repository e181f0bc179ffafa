package marks

import (
	"cmp"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

var remedies = map[core.Reason]string{
	core.ReasonUnknownTransport: "move the volume to a kind of storage that picket can seal",
	core.ReasonNoShutdown:       "use ext4 or xfs on the volume, or attach it over the network",
	core.ReasonSharedWithHost:   "serve the volume from another address or port than the host's own filesystems",
	core.ReasonSharedWithPod:    "give both pods an owner and a mode that stops them, or serve their volumes from different addresses or ports",
	core.ReasonFenceIncomplete:  "put right what keeps the node from sealing the volume or shutting it down, or power the node off",
	core.ReasonNotListed:        "run an agent of release 0.3.0 or later on the node; it lists a pod once that has started",
}

// Remedy says how to make a pod fenceable that is not, for the given reason.
func Remedy(reason core.Reason) string {
	return cmp.Or(remedies[reason], "see picket explain --local on the node")
}

// Stuck fills in what a record had no room to say about a stuck volume.
func Stuck(v core.StuckVolume) core.StuckVolume {
	v.Cause = cmp.Or(v.Cause, "its queued writes are not proven gone")
	v.Remedy = cmp.Or(v.Remedy, "reset the machine without a clean shutdown, or shut its client out at the storage and then run on it: picket unseal "+table.Word(v.Volume))
	return v
}
