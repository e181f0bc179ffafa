package core

// Fate is what a fence, and the release after it, do to one pod.
type Fate struct {
	Action Action
	// Released pods are deleted, so that their owners replace them.
	Released bool
	// Kept has a Reason if one of the pod's volumes stands in the way of that.
	Kept KeptPod
}

// Forecast asks the code that holds and releases pods what it would do with one that has
// started, on an armed node that spares every exempt pod and says this of its volumes.
func Forecast(pod Pod, record Record) Fate {
	if why, found := record.unfenceable(pod.UID); found && pod.Mode != ModeExempt && !record.vouched() {
		if pod.Mode == ModeStrict || why.Reason == ReasonFenceIncomplete {
			return Fate{Action: Kill, Kept: KeptPod(why)}
		}
		return Fate{Action: Run, Kept: KeptPod(why)}
	}
	// A record does not say which volumes can be sealed. One that can be changes nothing for the pod's processes.
	processes := pod
	processes.HasVolume = false
	h := holds{basis: orderBasis{fenced: true, bound: true}}
	h.setPods([]Pod{processes})
	h.spared = h.exempt
	facts := Facts{Pods: []BoundPod{{Pod: pod}}, Lease: &Lease{Record: record}}
	facts.Lease.Spared = h.exempt
	fate := Fate{Action: h.decide(true, 0).action(pod.UID), Released: len(facts.releasable(nil)) > 0}
	if kept := facts.kept(); len(kept) > 0 {
		fate.Kept = kept[0]
	}
	return fate
}
