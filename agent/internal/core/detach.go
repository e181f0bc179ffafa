package core

import "slices"

// detach decides on the out-of-service taint. It makes Kubernetes detach, without an
// unmount, every volume that no pod on the node wants, and force-delete every terminating
// pod. So it stands only when those are all volumes of released pods, and no such pod can
// still run or write.
//
// Some storage answers a forced detach by blocklisting the whole node. The mark for that
// goes into the same write as the taint, so no replica has to remember it.
func (p *Plan) detach(f Facts) {
	forced := f.unwanted()
	blocklists := slices.ContainsFunc(forced, func(v VolumeName) bool { return slices.Contains(f.Node.Blocklisting, v) })
	switch {
	case len(forced) == 0:
	case slices.ContainsFunc(forced, f.unaccounted):
	case slices.ContainsFunc(f.Pods, f.unsafeToCollect):
	case blocklists && slices.ContainsFunc(f.Pods, f.harmedByBlocklist):
	default:
		p.Marks.OutOfService = true
		p.Marks.Blocklisted = p.Marks.Blocklisted || blocklists
	}
}

// unwanted lists the attached volumes that no pod on the node wants.
func (f Facts) unwanted() []VolumeName {
	return slices.DeleteFunc(slices.Clone(f.Node.Attached), func(volume VolumeName) bool {
		return slices.ContainsFunc(f.Pods, func(pod BoundPod) bool { return pod.live() && slices.Contains(pod.Volumes, volume) })
	})
}

func (pod BoundPod) live() bool { return !pod.Deleted && !pod.Finished }

// unaccounted reports whether the volume is not known to be a released pod's.
func (f Facts) unaccounted(volume VolumeName) bool {
	return !slices.ContainsFunc(f.Lease.Released, func(p ReleasedPod) bool { return slices.Contains(p.Volumes, volume) })
}

// unsafeToCollect reports whether the taint would have Kubernetes delete a pod that may
// still run or write. A pinned pod is not replaced elsewhere, so only its volumes matter.
func (f Facts) unsafeToCollect(pod BoundPod) bool {
	matters := !pod.Pinned || pod.HasVolume || len(pod.Volumes) > 0
	return pod.Terminating && pod.live() && matters && !f.silenced(pod)
}

// harmedByBlocklist reports whether the pod runs on with a volume that a blocklist would cut off.
func (f Facts) harmedByBlocklist(pod BoundPod) bool {
	return pod.Blocklistable && pod.live() && !f.stopped(pod) && !f.Lease.vouched()
}
