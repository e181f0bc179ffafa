package core

import (
	"maps"
	"slices"
	"time"
)

// This file decides what is done to each of the node's pods (rules 12, 13 and 22).

// orderPods works out what is to be done to each pod, now and if the permit ends.
func (a *Agent) orderPods(now Instant) {
	t, lastCommit := a.timing(), a.own.committedAt
	if lastCommit == 0 {
		lastCommit = a.startedAt
	}
	strict := a.bond.Armed && now.Since(lastCommit) > t.Renewal+t.Grace
	if strict && !a.strict && a.orders.has(ModeStrict) {
		a.emit(Event{Kind: EventStrictStop, Reason: ReasonLeaseLost})
	}
	a.strict = strict
	if a.fenced() && a.own.lease.State == Revoked {
		// A pod that has finished is never listed, and may share its queue with one that is.
		a.orders.banSealed(now)
	}
	basis := orderBasis{fenced: a.fenced(), bound: a.bond.Armed, strict: strict, drained: a.life.departure.drained}
	basis.unheard = a.own.committedAt == 0
	if basis.fenced {
		a.limitPauses(now.Since(a.fence.since), &basis)
	}
	a.orders.update(now, basis, a.bond)
}

// limitPauses works out which pods may stay paused, and tells of those that no longer may.
func (a *Agent) limitPauses(paused time.Duration, basis *orderBasis) {
	h := &a.orders
	if limit := a.settings.KillAfter; limit > 0 && paused >= limit {
		a.outdate(ReasonKillAfter)
	}
	basis.outdated = a.fence.outdated
	for _, pod := range h.pods {
		if pod.PauseLimit < paused {
			basis.outlasted = max(basis.outlasted, pod.PauseLimit)
		}
	}
	due := func(pod Pod) bool { return basis.overdue(pod) && h.order.action(pod.UID) == Pause }
	if !basis.outdated && basis.outlasted > h.basis.outlasted && slices.ContainsFunc(h.pods, due) {
		a.emit(Event{Kind: EventPauseEnded, Reason: ReasonPauseLimit})
	}
}

// banMemory is how long a pod stays banned after its last trace. A kubelet that
// is slow to hear of a deletion may start the pod again meanwhile.
const banMemory = 10 * time.Minute

// podOrders is what the node knows of its pods, and the orders that follow from it.
type podOrders struct {
	pods []Pod
	// synced means that pods has come from the API since the agent started.
	synced bool
	// exempt lists the pods that may be spared only once the Lease lists them, and tied those that cannot move.
	exempt, tied []PodUID
	// survey is the fence's latest, and fencing what follows from it for the pods.
	survey  Survey
	fencing fencing
	// withheld lists the pods whose volumes this fence has failed to make safe, and unsafe
	// is since when there have been such.
	withheld []PodUID
	unsafe   onset
	// pinnedRun spares pinned pods whatever their mode.
	pinnedRun bool

	// banned pods never run again. stopped are those of them that the fence has
	// verified, and tracedAt is when any was last in the API or on the node.
	banned, stopped []PodUID
	tracedAt        Instant

	boot bootHold

	// restraint is the add-ons' latest, and earlierUntil is the deadline of the one before.
	restraint    Restraint
	earlierUntil Instant

	order, onExpiry, onLapse Order
	progress                 Progress
	// basis is what the orders were made from. They are made again only when it
	// changes, or when dirty is set.
	basis            orderBasis
	spared, promised []PodUID
	dirty            bool
}

type orderBasis struct {
	fenced, bound, strict bool
	// drained means that the machine shuts down, and that no write is left to wait behind a seal.
	drained bool
	// unheard means that the node knows of no write in this boot. Its Lease may then hold an operator's
	// word that the machine is off, or promises that went with its disk.
	unheard bool
	// outdated means that no pod may stay paused, and outlasted is the longest PauseLimit
	// that the fence has gone beyond.
	outdated  bool
	outlasted time.Duration
}

func (b orderBasis) overdue(pod Pod) bool {
	return b.outdated || pod.PauseLimit > 0 && pod.PauseLimit <= b.outlasted
}

func (h *podOrders) setPods(pods []Pod) {
	h.pods, h.exempt, h.tied, h.fencing, h.dirty = pods, nil, nil, h.survey.assess(pods), true
	for _, pod := range pods {
		if exempt := pod.Mode == ModeExempt && !pod.Pinned; exempt || h.fencing.refuses(pod.UID) {
			h.exempt = append(h.exempt, pod.UID)
		} else if pod.Tied && pod.movable() {
			h.tied = append(h.tied, pod.UID)
		}
	}
	slices.Sort(h.exempt)
}

func (h *podOrders) known(uid PodUID) bool {
	return slices.ContainsFunc(h.pods, func(p Pod) bool { return p.UID == uid })
}

func (h *podOrders) has(mode Mode) bool {
	return slices.ContainsFunc(h.pods, func(p Pod) bool { return p.Mode == mode })
}

// pausesAny reports whether the fence keeps some pod paused.
func (h *podOrders) pausesAny() bool {
	return slices.ContainsFunc(h.pods, func(p Pod) bool { return p.Mode == ModePause && h.order.action(p.UID) == Pause })
}

func (h *podOrders) ban(now Instant, uids ...PodUID) {
	if !subset(uids, h.banned) {
		h.banned, h.tracedAt, h.dirty = union(h.banned, uids), now, true
	}
}

// current reports whether the fence's last account is of the order in force.
func (h *podOrders) current() bool { return !h.dirty && h.progress.Serial == h.order.Serial }

// verified reports whether nothing of a pod that could be released can take effect any more.
func (h *podOrders) verified() bool {
	return h.current() && h.progress.Verified && subset(h.progress.Unsafe, h.spared)
}

// leftovers reports whether a banned pod still has a cgroup, a mount or a seal.
func (h *podOrders) leftovers() bool {
	return slices.ContainsFunc(h.banned, func(uid PodUID) bool {
		return slices.Contains(h.progress.Present, uid) && !h.stranded(uid)
	})
}

// stranded reports whether picket would never delete the pod. Such a pod stays stopped
// until someone else deletes it, and its node is readmitted without waiting for that.
func (h *podOrders) stranded(uid PodUID) bool {
	return slices.ContainsFunc(h.pods, func(p Pod) bool { return p.UID == uid && !p.movable() })
}

// spent lists the banned pods that have stopped and are still in the API. They cannot
// restart, so the controller deletes them to have them recreated.
func (h *podOrders) spent() []PodUID {
	var spent []PodUID
	for _, uid := range h.stopped {
		if h.known(uid) && !h.stranded(uid) {
			spent = append(spent, uid)
		}
	}
	return spent
}

// update brings the orders up to date.
func (h *podOrders) update(now Instant, basis orderBasis, bond Bond) {
	if len(h.banned) > 0 {
		if !h.synced || h.leftovers() || slices.ContainsFunc(h.banned, h.known) {
			h.tracedAt = now
		} else if now.Since(h.tracedAt) > banMemory {
			h.banned, h.stopped, h.dirty = nil, nil, true
		}
	}

	h.banNeighbours(now)

	if h.dirty || basis != h.basis || !slices.Equal(bond.Spared, h.spared) || !slices.Equal(bond.Fenceable, h.promised) {
		h.basis, h.spared, h.promised, h.dirty = basis, bond.Spared, bond.Fenceable, false
		h.order = h.order.revise(h.restrain(h.whileBooting(h.decide(basis.fenced)), h.restraint))
		h.onExpiry = h.onExpiry.revise(h.restrain(h.decide(true), h.restraint))
		if len(h.restraint.Running) > 0 {
			h.onLapse = h.onLapse.revise(h.restrain(h.whileBooting(h.decide(basis.fenced)), h.restraint.lapsed()))
		}
	}
	if h.current() && h.progress.Verified {
		h.stopped = h.banned
	}
	h.withhold(now, bond.Timing.Term)
}

func (h *podOrders) decide(fenced bool) Order {
	order := Order{Pods: map[PodUID]Action{}}
	if fenced {
		order.Others = Discard
	}
	for _, pod := range h.pods {
		action := h.actionFor(pod, fenced)
		if action != order.Others {
			order.Pods[pod.UID] = action
		}
		promised := slices.Contains(h.promised, pod.UID) || slices.Contains(h.fencing.sealable, pod.UID)
		promised = promised || h.basis.unheard && slices.Contains(h.order.Sealed, pod.UID)
		if fenced && action != Run && promised { // rule 19
			order.Sealed = append(order.Sealed, pod.UID)
		}
	}
	for _, uid := range h.banned {
		order.Pods[uid] = Discard
	}
	return order
}

// actionFor takes the mildest action that is safe. A pod that can be replaced gives up its
// volumes at once, unless a seal can keep them until the verdict.
func (h *podOrders) actionFor(pod Pod, fenced bool) Action {
	spared := !h.basis.bound || slices.Contains(h.spared, pod.UID) // rule 13
	kept := spared && h.fencing.refuses(pod.UID)
	strictStop := pod.Mode == ModeStrict && h.basis.strict
	promised := pod.movable() && slices.Contains(h.promised, pod.UID)
	releasable := pod.releasable() && !kept
	mayBeReleased := promised || releasable
	sealed := fenced && !h.basis.drained && slices.Contains(h.fencing.sealable, pod.UID)
	switch {
	case pod.Mode == ModeExempt && (pod.Pinned || spared):
		return Run
	case pod.Pinned && h.pinnedRun:
		return Run
	case !fenced && !strictStop:
		return Run
	case kept && pod.Mode != ModeStrict && !h.basis.unheard:
		return Run
	case pod.HasVolume && mayBeReleased && !sealed:
		return Discard
	case pod.Mode == ModePause && !h.basis.overdue(pod):
		return Pause
	case pod.movable() && !pod.Tied && !pod.HasVolume:
		// Its spec may have missed a volume, such as a read-only one that is staged writable.
		return Discard
	}
	return Kill
}

// revise returns next, with a new serial only if it differs.
func (o Order) revise(next Order) Order {
	if o.Serial != 0 && o.Others == next.Others && maps.Equal(o.Pods, next.Pods) && slices.Equal(o.Sealed, next.Sealed) {
		return o
	}
	next.Serial = o.Serial + 1
	return next
}
