package agent

import (
	"context"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry/service"
)

// guardWait bounds how long a node that holds pods keeps the kubelet waiting for a guard.
const guardWait = 3 * time.Second

// notifySystemd reports the agent ready once its first order is in force, with a guard
// behind it. That takes no API, which on a server starts only afterwards.
func notifySystemd(ctx context.Context, p *process, reports *reporter, e *enforcer) {
	if p.opts.StandIn {
		return // It has its agent's environment, but is not the unit's process.
	}
	began, ready := clock.Now(), false
	service.Notify(ctx, p.log, func() service.Pulse {
		r := reports.latest.Load()
		if r == nil {
			return service.Pulse{}
		}
		if !ready && e.fence.Report().Serial != 0 {
			ready = r.State == core.Disarmed || e.guard.Check() == nil || r.at.Since(began) > guardWait
		}
		status := string(r.State)
		switch {
		case r.holdsBoot:
			status = "holding pods until this node's Lease is written"
		case r.Reason != "":
			status += " (" + string(r.Reason) + ")"
		}
		return service.Pulse{Ready: ready, TurnedAt: r.at, Status: status}
	})
}
