package sim

import "github.com/picket-dev/picket/agent/internal/core"

// evictFrom is Kubernetes' taint manager, when its patience with a node has run out. It tries
// once. The admission policy refuses it for every pod, since any of them may be sole.
func (w *world) evictFrom(n *node) {
	w.evicting = true
	for _, p := range n.bound() {
		p.object.evicting = p.workload != nil
	}
}

// reviewEvictions is a replica's look at the evictions that the policy has refused.
func (r *replica) reviewEvictions() {
	if !r.w.evicting {
		return
	}
	for _, n := range r.w.nodes {
		facts := core.Facts{Node: core.NodeFacts{Unreachable: !n.kubeletConnected()}, Lease: n.object.readable(), HasAgent: !r.w.uninstalled}
		var evictions []core.Eviction
		for _, p := range n.bound() {
			// Kubernetes calls its evictions off once the node is back.
			if p.object.evicting = p.object.evicting && facts.Node.Unreachable; p.object.evicting {
				facts.Pods = append(facts.Pods, core.BoundPod{Pod: p.facts(), Terminating: p.object.terminating})
				evictions = append(evictions, core.Eviction{Pod: p.uid, Sole: p.workload.sole})
			}
		}
		for _, uid := range facts.DecideEvictions(evictions).Finish {
			r.finishEviction(n, uid)
		}
	}
}

// finishEviction lets a Deployment start its next pod, which it does as soon as the old one is terminating.
func (r *replica) finishEviction(n *node, uid core.PodUID) {
	for _, p := range n.bound() {
		if p.uid != uid {
			continue
		}
		r.w.say(r.name, "finishes the eviction of %s", uid)
		if p.workload.sole && n.guard.post.Armed {
			r.w.checkRelease(p)
		}
		p.evict()
	}
}
