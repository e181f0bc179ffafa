package marks

import (
	"cmp"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

var explanations = map[core.Reason]string{
	core.ReasonIsolated:      "it is cut off from its jury",
	core.ReasonStarved:       "its agent got no time to run, so it is short of CPU or memory, or was paused",
	core.ReasonRevoked:       "its Lease was revoked",
	core.ReasonPoweredOff:    "an operator has confirmed that it is powered off",
	core.ReasonLeaseLost:     "it cannot write to the API, while its jurors can",
	core.ReasonMajorityLost:  "most of its jurors do not hear it",
	core.ReasonKubeletSilent: "its kubelet has stopped renewing its Lease",
	core.ReasonRequested:     "a fence was requested",
	core.ReasonShutdown:      "it is shutting down, and its pods have ended",

	core.ReasonLongAbsence: "the cluster has run without it for long enough to have chosen other leaders",
	core.ReasonPauseLimit:  "its pause has outlasted what their liveness probes allow",
	core.ReasonKillAfter:   "it has been fenced for as long as killAfter allows",

	core.ReasonStarting:          "the agent is starting",
	core.ReasonNoJury:            "too few other agents answer on the gossip port",
	core.ReasonGossipLost:        "it cannot gossip, and neither can its jurors",
	core.ReasonGossipUnavailable: "the agent has no gossip port or key",
	core.ReasonFenceUnavailable:  "the agent could not fence this node",
	core.ReasonGuardUnavailable:  "no guard stands behind the agent",
	core.ReasonDiskFailed:        "the agent cannot store its state",
	core.ReasonBadConfig:         "the config was refused",
	core.ReasonCrashLoop:         "the agent keeps crashing",
	core.ReasonDryRun:            "dryRun is set",
	core.ReasonStopped:           "the agent was stopped",
	core.ReasonSuspended:         "an operator has disarmed it",

	core.ReasonTooFewVotes:     "too few of its jurors can vouch that its permit has ended",
	core.ReasonRebooted:        "it has rebooted or been replaced, and its agent has not reported since",
	core.ReasonAgentGone:       "its agent's pod is terminating or gone",
	core.ReasonLeaseBehind:     "its jurors have heard a later revision of its Lease than the API has",
	core.ReasonFenceIncomplete: "it could not verify that its pods have stopped",
	core.ReasonLeftovers:       "released pods or their mounts are still on it",
	core.ReasonSealed:          "a volume stays sealed, because its queued writes are not proven gone",
	core.ReasonBlocklisted:     "Ceph may have blocklisted it when its volumes were detached by force",

	core.ReasonUnknownTransport: "it cannot tell how a volume's writes leave it",
	core.ReasonNoShutdown:       "it can neither seal a volume nor shut it down",
	core.ReasonSharedWithHost:   "its own filesystems depend on the same storage as a volume",
	core.ReasonSharedWithPod:    "a pod that stays on it depends on the same storage as a volume",
	core.ReasonOutsideCgroup:    "its container runtime runs pods outside their cgroups, where no fence reaches",
	core.ReasonNotListed:        "its Lease does not say that the pod can be fenced",

	core.ReasonNoKernelDeadline: "its kernel does not keep the deadline, so its pods' traffic stops only if its agent or its guard runs",
	core.ReasonNoBootHold:       "it has no boot hold, so after a reboot its kubelet may start a pod that is being replaced",
	core.ReasonRestored:         "its Lease has gone back in time, as when etcd is restored from a backup",
}

// Explain says what a reason means, as a clause about a node.
func Explain(reason core.Reason) string {
	if text, known := explanations[reason]; known {
		return text
	}
	return "it reports " + string(reason)
}

var remedies = map[core.Reason]string{
	core.ReasonUnknownTransport: "move the volume to a kind of storage that picket can seal",
	core.ReasonNoShutdown:       "use ext4 or xfs on the volume, or attach it over the network",
	core.ReasonSharedWithHost:   "serve the volume from another address or port than the host's own filesystems",
	core.ReasonSharedWithPod:    "give both pods an owner and a mode that stops them, or serve their volumes from different addresses or ports",
	core.ReasonFenceIncomplete:  "put right what keeps the node from sealing the volume or shutting it down, or power the node off",
	core.ReasonOutsideCgroup:    "give containerd the kubelet's cgroup driver (SystemdCgroup), and Kata sandbox_cgroup_only = true",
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
