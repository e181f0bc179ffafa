package core

import (
	"cmp"
	"net/netip"
	"slices"
)

// This file decides, from fresh reads, what a replica does to one node (rules 10 to 15),
// and which of its pods with volumes may go (rule 18). A node that is cut off cannot
// report, so a pod stays unless the Lease says that its writes cannot reach its volume.

// maxReleased is the length at which a revoked Lease stops listing latecomers.
const maxReleased = 512

// Case is a replica's evidence on one node at one moment. It is taken before
// the Facts are read, so the waits that it vouches for were over by then. A Case
// is a plain value: it may be kept for any time and used from any goroutine.
type Case struct {
	Node NodeName
	// Accused is the trouble that most of the node's jurors report.
	Accused Reason

	stamp Stamp
	marks Marks
	// revocable means that the revision may be revoked. Otherwise blocked may say why not.
	revocable bool
	blocked   Reason
	// mayListMore means that a revocation has stood for long enough to have pods added to it.
	mayListMore bool
	// stable means that the hold-down is over, and HeldDown that nothing else keeps the node tainted.
	stable, HeldDown bool
}

// Facts is what fresh reads say about a node. They are read in the order of the
// fields: first the Node, on whose resourceVersion the marks are conditional,
// and last the Lease (rule 14).
type Facts struct {
	Node NodeFacts
	Pods []BoundPod
	// Lease is nil when it is missing or unreadable.
	Lease *Lease
	// HasAgent means that one of the Pods is an agent or an anchor, and has started.
	HasAgent bool
	// RoomNeeded means that a pod has found no node since this one was tainted. It matters
	// only for a Case that is HeldDown, and may be read at any time.
	RoomNeeded bool
}

// NodeFacts is what decisions need to know about a Node.
type NodeFacts struct {
	UID      NodeUID
	BootID   BootID
	Marks    Marks
	Attached []VolumeName
	// Room is the number of allocatable pods.
	Room int
	// Unreachable means that Kubernetes has lost touch with the kubelet, and that no operator
	// has declared the node out of service.
	Unreachable bool
	// InUse lists the attachable volumes that the kubelet has mounted or means to.
	// ReportsFirst means that it mounts none before the API has that list.
	InUse        []VolumeName
	ReportsFirst bool
	// Blocklisting lists the attached volumes whose storage, when they are detached by
	// force, shuts the node out until someone lets it in again.
	Blocklisting []VolumeName
}

// BoundPod is a pod that the API has bound to the node.
type BoundPod struct {
	Pod
	Addresses []netip.Addr
	Volumes   []VolumeName
	// Attachable lists those of its Volumes that are known to need attaching.
	Attachable []VolumeName
	// Blocklistable means that it would lose a volume if the node were blocklisted.
	Blocklistable bool
	Ready         bool
	// Sole pods must have one copy, and are replaced as soon as their deletion begins.
	Sole bool
	// Pending pods show no sign of having started.
	Pending     bool
	Terminating bool
	// Deleted pods have been deleted by force, and wait only for finalizers.
	Deleted bool
}

// Plan is what to do to a node, in the order of the fields. A replica may stall
// for any time between two actions, and does no harm by carrying on.
type Plan struct {
	// Marks is how the Node should be marked.
	Marks Marks
	// Room is the number of pods at which the node is full, while Marks says that it is.
	Room int
	// Write is a conditional write to the Lease. After it the node needs another look.
	Write *Lease
	// Delete lists pods to delete by force, each on condition of its UID. The Lease
	// that was read lists them, so the node never runs them again (rules 10 and 12).
	Delete []PodUID
	// Evict lists stopped pods that may still have writes queued. They are deleted without
	// force, so that they leave the API only once their kubelet has unmounted their volumes.
	Evict []PodUID
	// Unready lists stopped pods that will not be replaced.
	Unready []PodUID
	// Kept lists the pods that a revocation leaves out because of their volumes (rule 18).
	Kept []KeptPod
	// Blocked says why pods that look lost are not being released.
	Blocked Reason
}

// MayRelease reports whether Decide could release pods under this Lease. Only
// then does it need to know their volumes.
func (k Case) MayRelease(lease *Lease) bool { return k.revocable || lease.State == Revoked }

// Decide says what to do about the node.
func (k Case) Decide(f Facts) Plan {
	plan := Plan{Marks: k.mark(f)}
	lease := f.Lease
	if lease == nil {
		return plan
	}
	// The evidence counts only for the revision that it was gathered on.
	current := lease.Stamp() == k.stamp
	mayRevoke := current && k.revocable
	switch {
	case lease.Incomplete && lease.State == Armed:
		plan.Blocked = ReasonFenceIncomplete
	case !mayRevoke && lease.State != Revoked && len(lease.Spent) == 0:
		if current {
			plan.Blocked = k.blocked
		}
	case lease.BootID != f.Node.BootID || lease.NodeUID != f.Node.UID:
		// The kubelet of another boot may have started anything (rule 15).
		if lease.State != Revoked || len(f.releasable(nil)) > 0 || len(f.kept()) > 0 {
			plan.Blocked = ReasonRebooted
		}
	case lease.State == Revoked:
		plan.release(f, current && k.mayListMore)
	case !mayRevoke:
		spent := func(p BoundPod) bool { return p.movable() && slices.Contains(lease.Spent, p.UID) }
		plan.Delete = f.pods(func(p BoundPod) bool { return spent(p) && f.queueCovered(p) })
		plan.Evict = f.pods(func(p BoundPod) bool { return spent(p) && !f.queueCovered(p) && !p.Terminating })
	case lease.State == Armed && lease.AgentPod != "" && !f.running(lease.AgentPod):
		// An agent that is being uninstalled stands down without a write (rule 15).
		plan.Blocked = ReasonAgentGone
	default:
		revoked := *lease
		revoked.State, revoked.Reason = Revoked, plan.Marks.Partitioned
		if revoked.vouched() {
			// That reason is left over from the last time that the node was lost. Only an operator may give it.
			revoked.Reason = ReasonIsolated
		}
		plan.amend(revoked, f.releasable(nil))
	}
	plan.requireAgentPod(f)
	return plan
}

// mark decides on the taint and the condition. Evidence from the watch counts
// only if the fresh Lease agrees with it.
func (k Case) mark(f Facts) Marks {
	marks, lease := f.Node.Marks, f.Lease
	marks.OutOfService, marks.Full = false, false
	if lease == nil {
		return marks
	}
	current := lease.Stamp() == k.stamp
	switch {
	case lease.Held || lease.State.stopped():
		marks.Tainted, marks.Partitioned = true, cmp.Or(lease.Reason, ReasonIsolated)
	case k.Accused != "" && lease.State == Armed && (current || lease.Trouble != 0):
		marks.Tainted, marks.Partitioned = true, k.Accused
	case k.revocable && current:
		marks.Tainted, marks.Partitioned = true, cmp.Or(marks.Partitioned, ReasonIsolated)
	case len(lease.Stuck) > 0:
		marks.Tainted, marks.Partitioned = true, ReasonSealed
	case len(lease.Spent) > 0:
		// The replacements must not land on a filesystem that has been shut down.
		marks.Tainted, marks.Partitioned = true, cmp.Or(marks.Partitioned, ReasonLeftovers)
	case (k.stable || k.HeldDown && f.RoomNeeded) && current && lease.fit():
		if marks.Blocklisted {
			return Marks{Tainted: true, Partitioned: ReasonBlocklisted, Blocklisted: true}
		}
		return Marks{}
	}
	return marks
}

// release carries on with a revoked Lease: it deletes what the Lease lists, and
// lists what has been bound to the node since. A pod that ignores the taint may
// be bound there as fast as it is deleted, so such additions wait for the list
// to rest, and end well before it outgrows the API's limit.
func (p *Plan) release(f Facts, mayListMore bool) {
	lease := f.Lease
	listed := func(pod BoundPod) bool { return released(lease.Released, pod.UID) }
	// A pod that was listed because it had never started may have started after a reboot. If the
	// node then says that it cannot fence the pod's volume, only an unmount ends its writes (rule 18).
	mayStillWrite := func(pod BoundPod) bool {
		_, unfenceable := lease.unfenceable(pod.UID)
		return unfenceable && !lease.vouched()
	}
	p.Delete = f.pods(func(pod BoundPod) bool { return listed(pod) && !mayStillWrite(pod) })
	p.Evict = f.pods(func(pod BoundPod) bool { return listed(pod) && mayStillWrite(pod) && !pod.Terminating })
	p.Kept = f.kept()
	p.Unready = f.pods(func(pod BoundPod) bool {
		stays := !pod.Owned || f.tied(pod) || slices.ContainsFunc(p.Kept, func(k KeptPod) bool { return k.UID == pod.UID })
		return pod.Ready && stays && f.stopped(pod)
	})

	list, remaining := slices.Clone(lease.Released), f.pods(listed)
	changed := false
	for i := range list {
		if !list[i].Deleted && !slices.Contains(remaining, list[i].UID) {
			list[i].Deleted, changed = true, true
		}
	}
	if mayListMore && len(list) < maxReleased {
		list = f.releasable(list)
	}
	if changed || len(list) > len(lease.Released) {
		p.amend(*lease, list)
	}
	p.detach(f)
	p.fill(f, mayListMore)
}

// fill leaves the node no room for the replacements of its pods, which may tolerate its taint.
// The room is that of the pods which stay and not zero, since a kubelet that restarts admits
// its pods by the same number. Once the list has rested, that includes those whose deletion is stuck.
func (p *Plan) fill(f Facts, rested bool) {
	leaving := f.releasable(f.Lease.Released)
	for _, pod := range f.Pods {
		stuck := rested && !pod.Deleted && released(f.Lease.Released, pod.UID)
		if stuck || pod.live() && !released(leaving, pod.UID) {
			p.Room++
		}
	}
	// On a full node the scheduler may preempt, which would have a sole pod replaced that can still write.
	atRisk := f.pods(func(pod BoundPod) bool {
		return pod.Sole && slices.ContainsFunc(p.Kept, func(k KeptPod) bool { return k.UID == pod.UID })
	})
	// The agent's next pod must find room.
	p.Marks.Full = (f.Lease.AgentPod == "" || f.running(f.Lease.AgentPod)) && len(atRisk) == 0
}

// ChangesRoom reports whether a node that is full needs more room, or less for pods that are about
// to go. The room that any other pod leaves is kept for its successor, such as a DaemonSet's.
func (p *Plan) ChangesRoom(f Facts) bool {
	return p.Marks.Full && (f.Node.Marks.Full && p.Room > f.Node.Room || len(p.Delete) > 0 && p.Room < f.Node.Room)
}

func (p *Plan) amend(lease Lease, list []ReleasedPod) {
	lease.Revision++
	lease.Released = list
	p.Write = &lease
}

func released(list []ReleasedPod, uid PodUID) bool {
	return slices.ContainsFunc(list, func(p ReleasedPod) bool { return p.UID == uid })
}

// pods lists the pods that pass the test and have not been deleted.
func (f Facts) pods(test func(BoundPod) bool) []PodUID {
	var uids []PodUID
	for _, pod := range f.Pods {
		if !pod.Deleted && test(pod) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func (f Facts) running(uid PodUID) bool {
	return slices.ContainsFunc(f.Pods, func(p BoundPod) bool { return p.UID == uid && !p.Terminating && !p.Finished })
}

// stopped reports whether the node's fence is sure to cover the pod (rule 13). A pod
// that is spared only for its volume's sake has stopped once the machine is off.
func (f Facts) stopped(pod BoundPod) bool {
	if pod.Pinned || pod.Mode == ModeExempt {
		return false
	}
	if _, unfenceable := f.Lease.unfenceable(pod.UID); unfenceable {
		return f.Lease.vouched()
	}
	return !slices.Contains(f.Lease.Spared, pod.UID)
}

// releasable extends the list with every pod that may be released.
func (f Facts) releasable(list []ReleasedPod) []ReleasedPod {
	for _, pod := range f.Pods {
		if !f.replaceable(pod) || !f.silenced(pod) || released(list, pod.UID) {
			continue
		}
		entry := ReleasedPod{UID: pod.UID, Addresses: pod.Addresses}
		// The volumes of a pod that never started need no force. If its kubelet has
		// mounted them since the Node was read, Kubernetes then waits for the unmount.
		if f.queueCovered(pod) {
			entry.Volumes = pod.Volumes
		}
		list = append(list, entry)
	}
	return list
}

// requireAgentPod keeps a plan from releasing anything more from a fenced node whose
// agent's pod is terminating or gone, since `picket cleanup` may lift its hold (rule 15).
// What has been released is still seen through.
func (p *Plan) requireAgentPod(f Facts) {
	lease := f.Lease
	if !lease.State.stopped() || lease.AgentPod == "" || f.running(lease.AgentPod) {
		return
	}
	p.Unready = nil
	listsMore := p.Write != nil && len(p.Write.Released) > len(lease.Released)
	if listsMore || len(p.Delete) > 0 {
		p.Write, p.Delete, p.Blocked = nil, nil, ReasonAgentGone
	}
}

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

// replaceable reports whether the pod is one that its owner would replace elsewhere if it were deleted.
func (f Facts) replaceable(pod BoundPod) bool { return pod.movable() && !f.tied(pod) && pod.live() }

// tied reports whether the pod could run on no other node. For its volumes that is the node's word.
func (f Facts) tied(pod BoundPod) bool { return pod.Tied || slices.Contains(f.Lease.Tied, pod.UID) }

// silenced reports whether nothing of the pod can take effect outside the node any more,
// neither from a process nor from the kernel's queues.
func (f Facts) silenced(pod BoundPod) bool {
	return f.stopped(pod) && (f.queueCovered(pod) || f.neverStarted(pod))
}

// queueCovered reports whether no write that the pod may have queued can reach a volume
// that another node could mount, and its cgroup is known to hold all of it.
func (f Facts) queueCovered(pod BoundPod) bool {
	return !pod.needsPromise() || f.Lease.vouched() || slices.Contains(f.Lease.Fenceable, pod.UID)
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
		if !f.replaceable(pod) || pod.Mode == ModeExempt || f.silenced(pod) || released(f.Lease.Released, pod.UID) {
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
