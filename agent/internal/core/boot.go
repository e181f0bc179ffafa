package core

import "time"

// This file keeps pods from starting after a reboot until the node knows that they were
// not released (rule 15).

// bootPatience is how long the API must have answered without committing a write before
// grants may end the boot hold. It is longer than any request of a replica can take.
const bootPatience = 30 * time.Second

// bootHold keeps pods from starting on a node that was armed when it went down,
// and so may have been revoked. It stops the same pods as a fence. But nothing has
// run yet, so no volume is given up, and no trouble is reported.
type bootHold struct {
	on bool
	// answered is since when the API has answered for the node's Lease.
	answered onset
}

// startBootHold begins the hold, or takes it over from an earlier agent of this
// boot. An agent that comes after the node's pods is too late, and leaves them be.
func (a *Agent) startBootHold(start Start) {
	a.orders.setBooting(a.bond.Armed && start.holdsBoot())
	switch {
	case !a.orders.boot.on || start.Stored == nil:
	case a.fenced():
		a.fence.dormant = start.Stored.Resumable
	default:
		a.own.resumable = start.Stored.Resumable
	}
}

func (s Start) holdsBoot() bool {
	rebooted := s.StateLost || s.Stored != nil && s.Stored.BootID != s.Self.BootID
	return rebooted && s.NoPods || s.Held.HoldsBoot()
}

// BootOrder is how a machine's pods are held from its boot until its agent's pod has started.
// The agent takes it over as Start.Held. A stored state that is nil has been lost.
func BootOrder(stored *Stored, restraint Restraint) Order {
	h := podOrders{basis: orderBasis{bound: true}, boot: bootHold{on: true}}
	if stored != nil {
		h.setPods(stored.Pods)
		h.spared, h.promised, h.banned = stored.Bond.Spared, stored.Bond.Fenceable, stored.Banned
		h.boot.on = stored.Bond.Armed || stored.Fence != ""
	}
	return Order{}.revise(h.restrain(h.whileBooting(h.decide(false)), restraint))
}

// HoldsBoot reports whether the order is that of the boot hold. No other kills
// unknown pods and leaves them their volumes.
func (o Order) HoldsBoot() bool { return o.Others == Kill }

// stepBootHold keeps the permit from running out during the boot hold. A node needs a
// permit only to run pods, so a cluster may take any time to boot without a fence.
func (a *Agent) stepBootHold(now Instant) {
	b, f, answered := &a.orders.boot, &a.fence, a.health.refused || a.own.lease.Version != ""
	if f.answered.set(now, f.dormant && answered); f.answered.lasted(now, bootPatience) {
		a.own.resumable, f.dormant = true, false
	}
	if !b.on {
		return
	}
	b.answered.set(now, answered)
	switch granted := a.grantedByAll(); {
	case a.fenced() || !a.bond.Armed:
		a.orders.setBooting(false)
	case b.answered.lasted(now, bootPatience) && now.Since(granted) < a.timing().Suspect && a.juriesAreWilling(now):
		// Expired credentials or a webhook must not keep a cluster down (promise 2). These
		// grants are as good as those that end a fence (rule 21).
		a.endBootHold(now, granted)
	default:
		a.extendedAt = now.Add(a.bond.Timing.Grace)
	}
}

// endBootHold ends the hold if a request that was sent then still gives a permit.
// An acknowledged write proves that the Lease was not revoked, and makes every
// revocation fail that was decided on before it. A read proves neither.
func (a *Agent) endBootHold(now, sent Instant) {
	if a.orders.boot.on && now.Since(sent) < a.timing().Term {
		a.extendedAt = sent
		a.orders.setBooting(false)
	}
}

// grantedByAll is when the latest heartbeat was sent that every binding jury granted.
func (a *Agent) grantedByAll() (granted Instant) {
	for i, jury := range a.bond.Juries {
		if at := a.peers.grantedAt(jury); i == 0 || at < granted {
			granted = at
		}
	}
	return granted
}

func (h *podOrders) setBooting(on bool) { h.boot, h.dirty = bootHold{on: on}, true }

// whileBooting adds the boot hold to an order.
func (h *podOrders) whileBooting(order Order) Order {
	if !h.boot.on || h.basis.fenced {
		return order
	}
	held := Order{Pods: map[PodUID]Action{}, Others: Kill}
	for uid, action := range h.decide(true).Pods {
		if action == Run {
			held.Pods[uid] = Run
		}
	}
	for _, uid := range h.banned {
		held.Pods[uid] = Discard
	}
	return held
}
