package core

// This file decides on Kubernetes' own evictions (rule 23). An admission policy refuses the
// taint manager's deletion of every pod that may be sole, and the taint manager does not try
// again. So a replica looks at each such pod, and either finishes the eviction or holds it back.

// Eviction is one that the taint manager has begun and not finished.
type Eviction struct {
	Pod PodUID
	// Sole means that the pod's owner wants a single copy.
	Sole bool
	// Needed means that picket's own writes wait for the pod, as for a webhook's.
	Needed bool
}

// EvictionPlan sorts a node's unfinished evictions. One that is in neither list stays held
// back with no cause for alarm: its pod has stopped, and is released or cannot move.
type EvictionPlan struct {
	// Finish lists pods to delete with their usual grace, as the taint manager would have.
	Finish []PodUID
	// Held lists pods that may still run, and that nothing replaces until that is known.
	Held []PodUID
}

// DecideEvictions holds an eviction back only where the kubelet would not hear of it, and
// the node has promised to stop the pod. One that has an agent and no Lease may have.
func (f Facts) DecideEvictions(evictions []Eviction) (plan EvictionPlan) {
	covered := f.Node.Unreachable && f.HasAgent
	if f.Lease != nil {
		covered = f.Node.Unreachable && f.Lease.State != Disarmed
	}
	for _, e := range evictions {
		for _, pod := range f.Pods {
			switch {
			case pod.UID != e.Pod || pod.Terminating || pod.Finished:
			case !covered || !e.Sole || e.Needed || pod.Mode == ModeExempt:
				plan.Finish = append(plan.Finish, pod.UID)
			case f.Lease == nil || !f.Lease.State.stopped() || !f.silenced(pod):
				plan.Held = append(plan.Held, pod.UID)
			}
		}
	}
	return plan
}
