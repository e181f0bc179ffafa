package core

import (
	"slices"
	"time"
)

// RemovalWait is how long a fenced node keeps its hold after its kubelet has
// removed the agent's pod. It outlasts a look that a replica began while the pod
// was still there, and leaves the kubelet time to hear of what that deleted.
const RemovalWait = 15 * time.Second

// removal is what an agent knows of picket being taken out of the cluster.
type removal struct {
	// since is when the kubelet was found to have removed the agent's pod.
	since spell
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
	a.holds.banSealed(now)
	thawable := func(p Pod) bool { return p.Mode == ModePause && p.PauseLimit != time.Nanosecond }
	if slices.ContainsFunc(a.holds.pods, thawable) {
		pods := slices.Clone(a.holds.pods)
		for i := range pods {
			if thawable(pods[i]) {
				pods[i].PauseLimit = time.Nanosecond
			}
		}
		a.holds.setPods(pods)
	}
	if a.removal.since.lasted(now, RemovalWait) && a.holds.verified() {
		a.endFence(now)
	}
}

// heedAgentPod keeps a plan from releasing anything more from a fenced node whose
// agent's pod is terminating or gone, since that node may lift its hold (rule 15).
// What has been released is still seen through.
func (p *Plan) heedAgentPod(f Facts) {
	lease := f.Lease
	if !lease.State.stopped() || lease.AgentPod == "" || f.running(lease.AgentPod) {
		return
	}
	p.Unready = nil
	if len(p.Delete) > 0 || p.Write != nil && len(p.Write.Released) > len(lease.Released) {
		p.Write, p.Delete, p.Blocked = nil, nil, ReasonAgentGone
	}
}
