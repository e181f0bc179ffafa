package agent

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry/service"
)

const (
	// guardWait bounds how long a node that holds pods keeps the kubelet waiting for a guard.
	guardWait = 3 * time.Second
	// farewellWait is how long a disarmed agent tries to write that it has stopped.
	farewellWait = 3 * time.Second
)

// unit is the agent as a service of systemd, which starts it before the kubelet.
type unit struct {
	holdsBoot atomic.Bool
	// idleAt is when the agent first had nothing left to do but its last write.
	idleAt core.Instant
}

// noPods reports whether the kubelet has yet to start a pod from the API.
func (n *node) noPods() bool { return len(fromAPI(n.enforcer.fence.Report().Present)) == 0 }

func (n *node) noteBootHold(order core.Order) {
	switch holds := order.HoldsBoot(); {
	case n.unit.holdsBoot.Swap(holds) == holds:
	case holds:
		n.log.Warn("This node was armed when it went down; holding its pods until its Lease shows that they were not released")
	default:
		n.log.Info("The boot hold has ended")
	}
}

// leavesUnheard reports whether a stopping agent outside a pod, or its stand-in, lacks
// only its last write, and has tried for long enough. systemd stops it after the API that
// its machine may have served, and a package is removed after the chart: both wait for it.
func (n *node) leavesUnheard(now core.Instant) bool {
	if n.opts.PodUID != "" || !n.core.Idle(now) {
		return false
	}
	n.unit.idleAt = cmp.Or(n.unit.idleAt, now)
	return now.Since(n.unit.idleAt) >= farewellWait
}

// notify reports the agent ready once its first order is in force, with a guard
// behind it. That takes no API, which on a server starts only afterwards.
func (n *node) notify(ctx context.Context) {
	if n.opts.StandIn {
		return // It has its agent's environment, but is not the unit's process.
	}
	began, ready := clock.Now(), false
	service.Notify(ctx, n.log, func() service.Pulse {
		r := n.report.Load()
		if r == nil {
			return service.Pulse{}
		}
		ready = ready || n.enforcer.fence.Report().Serial != 0 &&
			(r.State == core.Disarmed || n.enforcer.link.Check() == nil || r.at.Since(began) > guardWait)
		status := string(r.State)
		switch {
		case n.unit.holdsBoot.Load():
			status = "holding pods until this node's Lease is written"
		case r.Reason != "":
			status += " (" + string(r.Reason) + ")"
		}
		return service.Pulse{Ready: ready, TurnedAt: r.at, Status: status}
	})
}
