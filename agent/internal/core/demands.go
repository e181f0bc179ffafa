package core

import "slices"

// This file is all that add-ons can ask of a node. They can make an order stricter and start
// a fence. They cannot extend a permit, or end a fence that the node would keep.

// Demands is what the add-ons ask at one moment.
type Demands struct {
	Restraint Restraint
	Request   Request
	// Etcd is published in the Lease.
	Etcd EtcdAnswer
}

// Restraint holds pods for reasons that have no part in the node's own permit or fence.
type Restraint struct {
	Paused, Killed []PodUID
	// Running pods are to be paused at Until, even if the agent has stopped by then.
	Running []PodUID
	Until   Instant
	// Free pods are not restrained.
	Free []PodUID
	// Unknown pauses every pod that is in none of the lists, and is not known to be pinned.
	Unknown bool
}

// Lapse is the order that the guard enforces from At, if no agent is alive. The zero value is none.
type Lapse struct {
	At    Instant
	Order Order
}

// Request says whether a request for a fence has been admitted for the node.
type Request uint8

// An armed node fences when that is ordered, and does not resume until it is withdrawn.
// While it is unknown the last word stands, which a fenced node keeps across restarts.
const (
	RequestUnknown Request = iota
	RequestOrdered
	RequestWithdrawn
)

// Situation is what the caller and its add-ons may know of the agent.
type Situation struct {
	// Stopping means that this agent is on its way out, and Uninstall that all are.
	Stopping, Uninstall bool
	Fenced, Requested   bool
	// Halting means that the fence is verified, and that the machine is about to power off or reboot.
	Halting bool
}

// Situation returns what add-ons may know of the agent.
func (a *Agent) Situation() Situation {
	return Situation{a.life.stopping, a.life.uninstall, a.fenced(), a.requested, a.life.departure.shutdown && a.fence.verified}
}

// SetDemands replaces the demands. The caller gives them before every Step.
func (a *Agent) SetDemands(now Instant, d Demands) {
	a.self.Etcd = d.Etcd
	if d.Request != RequestUnknown {
		a.requested = d.Request == RequestOrdered
	}
	h, r, old := &a.orders, &d.Restraint, &a.orders.restraint
	// The guard may have acted on either of the last two deadlines, and it lifts nothing.
	// Under a new serial the fence thaws what may run.
	passed := func(deadline Instant) bool { return deadline != 0 && now >= deadline }
	if passed(old.Until) || passed(h.earlierUntil) {
		h.order.Serial++
	}
	same := r.Unknown == old.Unknown && slices.Equal(r.Paused, old.Paused) && slices.Equal(r.Killed, old.Killed) &&
		slices.Equal(r.Running, old.Running) && slices.Equal(r.Free, old.Free)
	h.earlierUntil, h.restraint, h.dirty = old.Until, *r, h.dirty || !same
}

// restrain makes the order as strict as r demands.
func (h *podOrders) restrain(order Order, r Restraint) Order {
	if r.Unknown && order.Others == Run {
		for _, uid := range slices.Concat(r.Free, r.Running) {
			order.Pods[uid] = order.action(uid)
		}
		for _, pod := range h.pods {
			if pod.Pinned {
				order.Pods[pod.UID] = order.action(pod.UID)
			}
		}
		order.Others = Pause
	}
	for _, uid := range r.Paused {
		order.Pods[uid] = max(order.action(uid), Pause)
	}
	for _, uid := range r.Killed {
		order.Pods[uid] = max(order.action(uid), Kill)
	}
	return order
}

func (r Restraint) lapsed() Restraint {
	r.Paused, r.Running = slices.Concat(r.Paused, r.Running), nil
	return r
}

// obeyRequest starts a requested fence. A node that is on its way to disarming
// has been told not to fence, and that prevails.
//
// Pinned pods run through such a fence whatever their mode, while the node has the
// API. They are never released, and one may be the network plugin: without it the
// node would stay NotReady, and a health checker would never withdraw its request.
func (a *Agent) obeyRequest(now Instant) {
	if a.requested && a.bond.Armed && a.standDown == "" && !a.life.stopping && !a.settings.DryRun {
		a.startFence(now, ReasonRequested)
	}
	t := a.timing()
	inTouch := a.health.writable() && now.Since(a.own.committedAt) <= t.Renewal+t.Grace
	if run := a.requested && a.fenced() && inTouch; run != a.orders.pinnedRun {
		a.orders.pinnedRun, a.orders.dirty = run, true
	}
}

// EtcdHealth is what a node found when it asked its own member of etcd.
type EtcdHealth string

// The findings. Any other value counts as EtcdUnknown.
const (
	// EtcdVoting: it is a voter, has no alarm, and has served a linearizable read.
	EtcdVoting EtcdHealth = "voting"
	// EtcdLearning: it is a learner, which adds nothing to the quorum.
	EtcdLearning EtcdHealth = "learning"
	// EtcdDown: it does not run, or does not serve.
	EtcdDown EtcdHealth = "down"
	// EtcdUnknown: the node could not find out.
	EtcdUnknown EtcdHealth = "unknown"
)

// EtcdAnswer is a node's answer to the last question about its member of etcd.
type EtcdAnswer struct {
	// Question repeats the asker's token, which proves the answer younger than it.
	Question string     `json:"question"`
	Health   EtcdHealth `json:"health"`
	// Member is its ID, Voters how many members vote, and Membership a digest of
	// the cluster's ID and theirs. Only a voting member gives them.
	Member     string `json:"member,omitempty"`
	Voters     int    `json:"voters,omitempty"`
	Membership string `json:"membership,omitempty"`
	// Problem says for people why it is down or unknown.
	Problem string `json:"problem,omitempty"`
}
