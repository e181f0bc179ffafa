package core

import (
	"slices"
	"time"
)

// standDownReason is why the node should not be armed, if there is a reason.
func (a *Agent) standDownReason(now Instant, jury Jury) Reason {
	switch {
	case a.stopping:
		return ReasonStopped
	case a.unfit != "" && (!a.offer.Armed || a.unfit != ReasonStarting && a.unfit != ReasonFenceUnavailable):
		// The fence is checked only before arming. Stopping pods needs no runtime,
		// and a node that loses its runtime has all the more need of it.
		return a.unfit
	case a.disk.failing():
		return ReasonDiskFailed
	case len(jury) < a.minJury():
		return ReasonNoJury
	case a.gossipLost:
		return ReasonGossipLost
	case a.settings.DryRun:
		return ReasonDryRun
	case a.offer.Armed:
		return ""
	case !a.orders.synced || a.juror.recovering:
		return ReasonStarting
	case now.Since(a.peers.grantedAt(jury)) >= a.timing().Suspect:
		return ReasonNoJury
	}
	return ""
}

// SetUnfit gives the caller's reason why the node should not be armed, or the
// empty Reason. An agent starts out as ReasonStarting. That and
// ReasonFenceUnavailable only keep it from arming; any other disarms it.
func (a *Agent) SetUnfit(reason Reason, detail string) { a.unfit, a.unfitDetail = reason, detail }

// Stop asks the agent to disarm. A fenced node keeps its hold, and disarms only
// when it may resume. With podGone, which says that the agent's pod has ceased to
// exist, an agent that the API refuses stands down without a write. A signal
// alone is not enough for that: the pod may live on, and the node be released.
func (a *Agent) Stop(podGone bool) { a.stopping, a.podGone = true, a.podGone || podGone }

// Done reports whether a stopping agent has nothing left to do: it is disarmed,
// its disk says so, and no node that cannot disarm depends on its grants.
func (a *Agent) Done(now Instant) bool {
	disarmed := a.abandoned || a.own.settled && a.own.lease.State == Disarmed && a.own.lease.Reason == ReasonStopped
	return a.stopping && disarmed && !a.bond.Armed && !a.fenced() && !a.disk.busy && !a.juror.needed(now, a.timing().Term, a.abandoned || a.removal.general)
}

// Pledged reports whether the Lease is sure to name the pod as the agent's: no
// write that names another can still commit. Only then may its end be given to
// [Agent.Stop] (rule 15).
func (a *Agent) Pledged(pod PodUID) bool { return a.own.settled && a.own.lease.AgentPod == pod }

// Idle reports whether a stopping agent is [Agent.Done] but for the write that says
// so, which no promise depends on.
func (a *Agent) Idle(now Instant) bool {
	return a.stopping && !a.bond.Armed && !a.fenced() && !a.disk.busy && !a.juror.needed(now, a.timing().Term, a.removal.general)
}

// RemovalWait is how long a fenced node keeps its hold after its kubelet has
// removed the agent's pod. It outlasts a look that a replica began while the pod
// was still there, and leaves the kubelet time to hear of what that deleted.
const RemovalWait = 15 * time.Second

// removal is what an agent knows of picket being taken out of the cluster.
type removal struct {
	// since is when the kubelet was found to have removed the agent's pod.
	since onset
	// general means that the other agents are leaving too.
	general bool
}

// PodRemoved says that the agent's pod has left the node. The kubelet hears of
// deletions in order, so it also knows of every pod that was released before.
func (a *Agent) PodRemoved(now Instant) {
	a.Stop(true)
	a.removal.since.set(now, true)
}

// AllLeaving says that every agent is being stopped. This one then grants for as
// long as a node is armed, since that node may lose its right to write at any moment.
// It also lets [Agent.PodRemoved] end a fence.
func (a *Agent) AllLeaving() { a.removal.general = true }

// standDownUnheard lets an agent that the API refuses stand down without a write,
// once its pod is gone: nothing is released then (rule 15).
func (a *Agent) standDownUnheard(now Instant) {
	if !a.health.refused {
		return
	}
	// In a rollout the next agent takes the fence over, and a replica of the previous
	// release may release a fenced node's pods whatever has become of its agent.
	if a.fenced() && a.removal.general && a.removal.since != 0 {
		a.liftForRemoval(now)
	}
	if a.podGone && !a.fenced() {
		a.abandoned, a.bond = true, Bond{}
	}
}

// liftForRemoval ends a fence that no agent will come to end. The pods that the
// node knows to be released stay banned. It may not know of all, so none is thawed:
// a pod runs again only if the kubelet, which does know, starts it. For the same
// reason no seal opens onto its queue: the sealed pods give up their volumes (rule 19).
func (a *Agent) liftForRemoval(now Instant) {
	a.orders.banSealed(now)
	thawable := func(p Pod) bool { return p.Mode == ModePause && p.PauseLimit != time.Nanosecond }
	if slices.ContainsFunc(a.orders.pods, thawable) {
		pods := slices.Clone(a.orders.pods)
		for i := range pods {
			if thawable(pods[i]) {
				pods[i].PauseLimit = time.Nanosecond
			}
		}
		a.orders.setPods(pods)
	}
	if a.removal.since.lasted(now, RemovalWait) && a.orders.verified() {
		a.endFence(now)
	}
}
