package protocol

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// podMemory is how long a pod is remembered after it has left the API, since a slow
	// kubelet may yet start it. It is also remembered while it is on the node.
	podMemory = time.Minute
	// handover is how long new pods wait for the successor of an agent that has left.
	handover = time.Minute
)

// Pod is one of the node's pods.
type Pod struct {
	UID core.PodUID `json:"uid"`
	// Linked pods run only while their Workload is confirmed. It is empty if the pod
	// names none, and such a pod is never confirmed.
	Linked   bool `json:"linked,omitempty"`
	Workload Key  `json:"workload,omitempty"`
	// Leaving pods have finished or are being deleted. GoneAt is when one left the API, or zero.
	Leaving bool         `json:"leaving,omitempty"`
	GoneAt  core.Instant `json:"goneAtNs,omitempty"`
}

// Sighting is the last read that showed a renewal.
type Sighting struct {
	Serial uint64       `json:"serial"`
	Sent   core.Instant `json:"sentNs"`
}

// Gate is one node's end of the link. The zero value has seen no renewal and no
// pod. Its exported fields carry it across a restart within one boot.
type Gate struct {
	Lease     string     `json:"lease"`
	Sightings []Sighting `json:"sightings"`
	// Until is the end of the latest renewal's permit.
	Until   core.Instant         `json:"untilNs"`
	Permits map[Key]core.Instant `json:"permitsNs"`
	// Pods is nil until the API has listed them.
	Pods []Pod `json:"pods"`
	// LeftAt is when the agent was asked to stop, or zero.
	LeftAt core.Instant `json:"leftAtNs,omitempty"`

	// confirmed is the latest renewal's list, for pods that are yet to come.
	confirmed map[Key]Attempt
}

// Read takes in an uncached read of the Lease with that UID. Reads must not overlap.
func (g *Gate) Read(sent core.Instant, lease string, r Record, lag time.Duration) {
	wentBack := len(g.Sightings) > 0 && r.Serial < g.Sightings[len(g.Sightings)-1].Serial
	if lease != g.Lease || wentBack {
		// The Lease was made anew, or restored from a backup.
		g.Lease, g.Sightings = lease, nil
	}
	g.Sightings = slices.DeleteFunc(g.Sightings, func(s Sighting) bool { return s.Serial == r.Serial })
	g.Sightings = append(g.Sightings, Sighting{r.Serial, sent})
	for i, s := range slices.Backward(g.Sightings) {
		if s.Serial+2 <= r.Serial { // rule 2
			g.Sightings = g.Sightings[i:]
			g.Until, g.confirmed = s.Sent.Add(r.Term-r.Shortfall(lag)), r.Confirmed
			// The upstream may have shortened the term, and then waits no longer than that.
			for key, end := range g.Permits {
				g.Permits[key] = min(end, g.Until)
			}
			g.extend()
			return
		}
	}
}

// SetPods gives the node's pods, as the API lists them. present are those with a cgroup.
// One that has left the API keeps its kind, so that it is neither thawed nor frozen for that.
func (g *Gate) SetPods(now core.Instant, listed []Pod, present []core.PodUID) {
	before := g.Pods
	if before == nil {
		for _, uid := range present {
			before = append(before, Pod{UID: uid})
		}
	}
	g.Pods = append([]Pod{}, listed...)
	for _, old := range before {
		if !slices.ContainsFunc(listed, func(p Pod) bool { return p.UID == old.UID }) {
			old.GoneAt = cmp.Or(old.GoneAt, now)
			g.Pods = append(g.Pods, old)
		}
	}
	maps.DeleteFunc(g.Permits, func(key Key, _ core.Instant) bool {
		return !slices.ContainsFunc(g.Pods, func(p Pod) bool { return p.Linked && p.Workload == key })
	})
	g.extend()
}

// Forget drops the pods that have long left the API, and are not among the present.
func (g *Gate) Forget(now core.Instant, present func() []core.PodUID) {
	g.Pods = slices.DeleteFunc(g.Pods, func(p Pod) bool {
		return p.GoneAt != 0 && now.Since(p.GoneAt) >= podMemory && !slices.Contains(present(), p.UID)
	})
}

// Adopt lets the pods that are known now run until the given time. It is for the
// moment at which the link is switched on, when nothing has been promised yet.
func (g *Gate) Adopt(until core.Instant) {
	for _, pod := range g.Pods {
		g.permit(pod, until)
	}
	g.Until = max(g.Until, until)
}

func (g *Gate) extend() {
	for _, pod := range g.Pods {
		if _, ok := g.confirmed[pod.Workload]; ok {
			g.permit(pod, g.Until)
		}
	}
}

func (g *Gate) permit(pod Pod, until core.Instant) {
	if !pod.Linked {
		return
	}
	if g.Permits == nil {
		g.Permits = map[Key]core.Instant{}
	}
	g.Permits[pod.Workload] = max(g.Permits[pod.Workload], until)
}

// Decide says how the pods are to be held, and when the first that runs must stop.
// A workload that is no longer confirmed runs out its permit (rule 3), which gives
// a preempted job time to shut down.
func (g *Gate) Decide(now core.Instant) (r core.Restraint, deadline core.Instant) {
	// A pod that the agent has yet to hear of may be linked, so it waits, on a live link too.
	// It does not wait before the first list, when every pod is unknown, or long after the agent
	// has left, since no other agent may come to let it run.
	r.Unknown = g.Pods != nil && (g.LeftAt == 0 || now.Since(g.LeftAt) < handover)
	for _, pod := range g.Pods {
		switch end := g.Permits[pod.Workload]; {
		case !pod.Linked:
			r.Free = append(r.Free, pod.UID)
		case now < end:
			r.Running = append(r.Running, pod.UID)
			if deadline == 0 || end < deadline {
				deadline = end
			}
		case pod.Leaving || pod.GoneAt != 0:
			// The kubelet cannot end a frozen pod, and a thaw would let it write.
			r.Killed = append(r.Killed, pod.UID)
		default:
			r.Paused = append(r.Paused, pod.UID)
		}
	}
	return r, deadline
}

// Pauses reports whether a pod is paused.
func (g *Gate) Pauses(now core.Instant) bool {
	r, _ := g.Decide(now)
	return len(r.Paused) > 0
}
