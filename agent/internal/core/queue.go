package core

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// This file paces a replica's requests. No promise depends on it.

const (
	// RequestRate is how many requests a second one replica may make for its looks.
	RequestRate = 300
	// RequestBurst is how many it may save up: enough for the failover of a full node.
	RequestBurst = 300

	maxLooks = 16
	// A node is looked at again after racePause if another replica wrote first, after
	// retryPause if something is under way or went wrong, and otherwise after idlePause.
	racePause  = 100 * time.Millisecond
	retryPause = 500 * time.Millisecond
	idlePause  = 5 * time.Second
	// retryShare is how often a retry goes ahead of all else, so that none starves.
	retryShare = 4
)

// urgency is the order in which looks begin.
type urgency uint8

const (
	// toMark comes first, or released pods would be replaced on other lost nodes.
	toMark urgency = iota
	toRelease
	// toNote is any other news. Retries can use up every request, so it comes before them.
	toNote
	toRetry
	toRepeat
)

// Queue decides when a replica looks at which of its cases. It bounds the replica's
// requests, and spends them on the pods of the highest priority first.
type Queue struct {
	controller *Controller
	// name differs between replicas, so that they start on different nodes.
	name    NodeName
	entries map[NodeName]*entry
	// credit is the requests that may be made, each as its share of a second.
	credit     time.Duration
	creditedAt Instant
	running    int
	pass       uint64
	sinceRetry int
}

// entry is what the queue remembers of one node that has a case.
type entry struct {
	last    Case
	running bool
	// again is the urgency of another look at the same Case, which is due at next.
	again urgency
	next  Instant
	// left is the priority of the pods that remain, if a look has found it to be lower
	// than the Lease says.
	left    int32
	lowered bool
	blocked Reason
	kept    []KeptPod
	pass    uint64
}

// waiter is a case that is due for a look.
type waiter struct {
	*entry
	kase     *Case
	urgency  urgency
	priority int32
	// pods counts those that a revocation lists and that may have to be deleted.
	pods int
	tie  uint64
}

func requests(n int) time.Duration { return time.Duration(n) * time.Second / RequestRate }

// NewQueue returns the queue for a replica's cases. The name may be random.
func NewQueue(controller *Controller, name string) *Queue {
	return &Queue{controller: controller, name: NodeName(name), entries: map[NodeName]*entry{}, credit: requests(RequestBurst)}
}

// Next returns the looks to begin now. The caller answers each with [Queue.Done].
func (q *Queue) Next(now Instant) []Look {
	q.credit = min(q.credit+min(now.Since(q.creditedAt), time.Hour), requests(RequestBurst))
	q.creditedAt = now
	due := q.due(now)
	var looks []Look
	for len(due) > 0 && q.running < maxLooks && q.credit > 0 {
		i := 0
		if q.sinceRetry++; q.sinceRetry >= retryShare {
			i, q.sinceRetry = max(slices.IndexFunc(due, func(w waiter) bool { return w.urgency == toRetry }), 0), 0
		}
		w := due[i]
		if w.urgency == toRepeat && q.credit < requests(RequestBurst)*3/4 {
			// What is saved up is for the next failover.
			break
		}
		copy(due[1:], due[:i])
		due = due[1:]
		look := Look{Case: *w.kase, floor: noFloor, reserved: readCost + markCost + writeCost + itemCost*w.pods}
		w.last, w.running = look.Case, true
		q.credit -= requests(look.reserved)
		q.running++
		looks = append(looks, look)
	}
	if i := slices.IndexFunc(due, func(w waiter) bool { return w.urgency == toRelease }); i >= 0 {
		for j := range looks {
			looks[j].floor = due[i].priority
		}
	}
	return looks
}

// Rest is the least time to let pass between calls of Next, whose work grows with the cases.
func (q *Queue) Rest() time.Duration {
	return min(max(time.Duration(len(q.entries))*50*time.Microsecond, 10*time.Millisecond), 100*time.Millisecond)
}

// due lists the cases that are new, have changed or have waited enough, the most urgent first.
func (q *Queue) due(now Instant) (due []waiter) {
	q.pass++
	cases := q.controller.cases(now)
	for i := range cases {
		k := &cases[i]
		e := q.entries[k.Node]
		if e == nil {
			e = &entry{}
			q.entries[k.Node] = e
		}
		if e.pass = q.pass; !e.running && (*k != e.last || now >= e.next) {
			due = append(due, q.rank(k, e))
		}
	}
	for node, e := range q.entries {
		if e.pass != q.pass && !e.running {
			delete(q.entries, node)
		}
	}
	slices.SortFunc(due, func(a, b waiter) int {
		return cmp.Or(cmp.Compare(a.urgency, b.urgency), cmp.Compare(b.priority, a.priority), cmp.Compare(a.tie, b.tie))
	})
	return due
}

func (q *Queue) rank(k *Case, e *entry) waiter {
	w := waiter{entry: e, kase: k, urgency: e.again, tie: uint64(e.next)}
	lease := &Lease{}
	if s := q.controller.nodes[k.Node]; s != nil {
		lease = &s.lease
	}
	for _, pod := range lease.Released {
		if !pod.Deleted {
			w.pods++
		}
	}
	e.lowered = e.lowered && (k.revocable || lease.State == Revoked || len(lease.Spent) > 0)
	if *k == e.last && e.again != toRelease {
		return w
	}
	switch {
	case k.lost(lease) && !k.marks.Tainted, k.marks.OutOfService && lease.State != Revoked:
		w.urgency = toMark
	case k.revocable || w.pods > 0 || len(lease.Spent) > 0 || e.again == toRelease:
		w.urgency = toRelease
	case k.marks.OutOfService:
		w.urgency = toRetry
		return w
	default:
		w.urgency = toNote
		return w
	}
	if w.priority, w.tie = lease.Priority, affinity(q.name, k.Node); e.lowered {
		w.priority = e.left
	}
	return w
}

// Done reports how a look ended.
func (q *Queue) Done(now Instant, look Look, r LookResult) {
	e := q.entries[look.Node]
	e.running = false
	q.running--
	q.credit += requests(look.reserved - r.cost())

	left, some := look.left(r.Facts)
	if some && len(r.Plan.Delete) == 0 {
		// After deletions the node keeps its place for one more look, which records them.
		e.left, e.lowered = left, true
	}
	var pause time.Duration
	switch {
	case r.Outcome == Conflict:
		e.again, pause = toRelease, racePause
	case r.Outcome == Missing:
		e.again, pause = toRepeat, idlePause
	case r.Outcome != OK:
		e.again, pause = toRetry, retryPause
	case r.Plan.Write != nil || len(r.Plan.Delete) > 0 || some:
		e.again = toRelease
	case r.Plan.Marks.OutOfService:
		e.again, pause = toRetry, retryPause
	default:
		e.again, pause = toRepeat, idlePause
	}
	if e.next = now.Add(pause); r.Outcome == OK {
		e.blocked, e.kept = r.Plan.Blocked, r.Plan.Kept
	}
}

// Blocked says why nodes whose pods look lost are not being released.
func (q *Queue) Blocked() map[NodeName]Reason {
	blocked := map[NodeName]Reason{}
	for node, e := range q.entries {
		if e.blocked != "" {
			blocked[node] = e.blocked
		}
	}
	return blocked
}

// Kept lists, for each revoked node, the pods that stay bound to it because of their volumes.
func (q *Queue) Kept() map[NodeName][]KeptPod {
	kept := map[NodeName][]KeptPod{}
	for node, e := range q.entries {
		if len(e.kept) > 0 {
			kept[node] = e.kept
		}
	}
	return kept
}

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

// Look is one pass of a replica over one Case: it reads the Facts, and carries out the Plan.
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
		if pod.releasable() && (!found || pod.Priority > top) {
			top, found = pod.Priority, true
		}
	}
	return top
}
