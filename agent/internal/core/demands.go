package core

import "slices"

// Restraint is what a link to another cluster demands of the node's pods. It only
// ever makes an Order stricter, and has no part in the node's own permit or fence.
type Restraint struct {
	Paused, Killed []PodUID
	// Running pods are to be paused if the agent stops, and the link then lapses.
	Running []PodUID
	// Free pods do not depend on the link.
	Free []PodUID
	// Unknown pauses every pod that is in none of the lists.
	Unknown bool
}

// SetRestraint replaces the Restraint. It takes effect in the next Step.
func (a *Agent) SetRestraint(r Restraint) {
	h := &a.orders
	if old := h.restraint; r.Unknown != old.Unknown || !slices.Equal(r.Paused, old.Paused) || !slices.Equal(r.Killed, old.Killed) ||
		!slices.Equal(r.Running, old.Running) || !slices.Equal(r.Free, old.Free) {
		h.restraint, h.dirty = r, true
	}
}

// OnLapse returns the Order, as of the last Step, with the Restraint's running pods paused.
func (a *Agent) OnLapse() Order { return a.orders.onLapse }

// Reassert gives the Order a new serial, so that the fence lifts what the guard has paused.
func (a *Agent) Reassert() { a.orders.order.Serial++ }

// Leaving reports whether this agent has been asked to stop, and whether all have.
func (a *Agent) Leaving() (this, all bool) { return a.stopping, a.removal.general }

// restrain makes the order as strict as r demands.
func (h *podOrders) restrain(order Order, r Restraint) Order {
	if r.Unknown && order.Others == Run {
		for _, uid := range slices.Concat(r.Free, r.Running) {
			order.Pods[uid] = order.action(uid)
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

// SetRequested says whether a request for a fence has been admitted for this node.
// An armed node then fences, and a fenced one does not resume until it is withdrawn.
func (a *Agent) SetRequested(requested bool) { a.requested = requested }

// Requested is the last word on that, which a fenced node keeps across restarts.
func (a *Agent) Requested() bool { return a.requested }

// obeyRequest starts a requested fence. A node that is on its way to disarming
// has been told not to fence, and that prevails.
//
// Pinned pods run through such a fence whatever their mode, while the node has the
// API. They are never released, and one may be the network plugin: without it the
// node would stay NotReady, and a health checker would never withdraw its request.
func (a *Agent) obeyRequest(now Instant) {
	if a.requested && a.bond.Armed && a.standDown == "" && !a.stopping && !a.settings.DryRun {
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
