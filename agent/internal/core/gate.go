package core

import "slices"

// This file is rule 18: a pod with a volume is released only if none of its writes can
// still reach that volume. A node that is cut off cannot report, so silence keeps the pod.

// KeptPod is a pod that would be released but for one of its volumes.
type KeptPod struct {
	UID    PodUID
	Reason Reason
	// Detail is the node's own account of the volume, if it gave one.
	Detail string
}

// vouched reports whether an operator has confirmed that the machine is off. The word
// lapses when the node writes, because the node gives a reason of its own.
func (r *Record) vouched() bool { return r.State == Revoked && r.Reason == ReasonPoweredOff }

func (r *Record) unfenceable(uid PodUID) (UnfenceablePod, bool) {
	if i := slices.IndexFunc(r.Unfenceable, func(p UnfenceablePod) bool { return p.UID == uid }); i >= 0 {
		return r.Unfenceable[i], true
	}
	return UnfenceablePod{}, false
}

// replaceable reports whether the pod is one that its owner would replace if it were deleted.
func (pod BoundPod) replaceable() bool { return pod.movable() && pod.live() }

// silenced reports whether nothing of the pod can take effect outside the node any more,
// neither from a process nor from the kernel's queues.
func (f Facts) silenced(pod BoundPod) bool {
	return f.stopped(pod) && (f.queueCovered(pod) || f.neverStarted(pod))
}

// queueCovered reports whether no write that the pod may have queued can reach a volume
// that another node could mount.
func (f Facts) queueCovered(pod BoundPod) bool {
	return !pod.HasVolume || f.Lease.vouched() || slices.Contains(f.Lease.Fenceable, pod.UID)
}

// neverStarted reports whether the pod provably has written nothing. A kubelet starts a
// pod once all of its volumes are mounted, and mounts an attachable one only after the API
// lists it as in use. It takes a volume off that list after the unmount, and a restarted
// kubelet may miss one that it cannot reconstruct, so the pod's own status has to agree.
func (f Facts) neverStarted(pod BoundPod) bool {
	inUse := func(volume VolumeName) bool { return slices.Contains(f.Node.InUse, volume) }
	return f.Node.ReportsFirst && pod.Pending && len(pod.Attachable) > 0 && !slices.ContainsFunc(pod.Volumes, inUse)
}

// kept lists the pods that only their volumes keep from being released.
func (f Facts) kept() []KeptPod {
	var kept []KeptPod
	for _, pod := range f.Pods {
		if !pod.replaceable() || pod.Mode == ModeExempt || f.silenced(pod) || released(f.Lease.Released, pod.UID) {
			continue
		}
		if why, found := f.Lease.unfenceable(pod.UID); found {
			kept = append(kept, KeptPod(why))
		} else if f.stopped(pod) {
			kept = append(kept, KeptPod{UID: pod.UID, Reason: ReasonNotListed})
		}
	}
	return kept
}
