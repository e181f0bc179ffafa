package core

import (
	"cmp"
	"math"
	"slices"
)

// What a look asks of the API: the Node, its pods, the namespaces and the Lease; a taint,
// a condition and an Event; a write and an Event; and two requests for each pod that it
// deletes and each volume that it looks up.
const (
	readCost  = 4
	markCost  = 3
	writeCost = 2
	itemCost  = 2
)

// noFloor lets a look delete pods of any priority.
const noFloor = math.MinInt32

// Look is a replica's dealing with one Case: it reads the Facts, and carries out the Plan.
// Once begun it is never slowed, because its reads age.
type Look struct {
	Case
	// floor is the priority of the pods that wait on other nodes.
	floor    int32
	reserved int
}

// LookResult is how a look ended. Facts and Plan are empty if it did not get that far.
type LookResult struct {
	// Outcome is Missing if the Node is gone, and Conflict if someone else wrote first.
	Outcome Outcome
	Facts   Facts
	Plan    Plan
}

// Decide is [Case.Decide], with the pods to delete in order of priority. It leaves those
// for a later look that rank below pods which wait on other nodes.
func (l Look) Decide(f Facts) Plan {
	plan := l.Case.Decide(f)
	priorities := make(map[PodUID]int32, len(f.Pods))
	for _, pod := range f.Pods {
		priorities[pod.UID] = pod.Priority
	}
	plan.Delete = slices.DeleteFunc(plan.Delete, func(uid PodUID) bool { return priorities[uid] < l.floor })
	slices.SortStableFunc(plan.Delete, func(a, b PodUID) int { return cmp.Compare(priorities[b], priorities[a]) })
	return plan
}

// left returns the highest priority among the pods that the look has left for later.
func (l Look) left(f Facts) (top int32, some bool) {
	if f.Lease == nil {
		return 0, false
	}
	for _, pod := range f.Pods {
		due := released(f.Lease.Released, pod.UID) || slices.Contains(f.Lease.Spent, pod.UID)
		if pod.Priority < l.floor && due && !pod.Deleted && (!some || pod.Priority > top) {
			top, some = pod.Priority, true
		}
	}
	return top, some
}

func (r *LookResult) cost() int {
	cost := readCost + itemCost*len(r.Plan.Delete) + len(r.Plan.Evict) + len(r.Plan.Unready)
	if r.Plan.Marks != r.Facts.Node.Marks {
		cost += markCost
	}
	if r.Plan.Write != nil {
		// The condition's message changes with the Lease.
		cost += writeCost + 1
	}
	for _, pod := range r.Facts.Pods {
		cost += itemCost * len(pod.Volumes)
	}
	return cost
}

// topPriority is the highest priority among the pods that could be released.
func topPriority(pods []Pod) (top int32) {
	found := false
	for _, pod := range pods {
		if pod.movable() && pod.Mode != ModeExempt && (!found || pod.Priority > top) {
			top, found = pod.Priority, true
		}
	}
	return top
}
