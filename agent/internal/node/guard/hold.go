package guard

import (
	"fmt"
	"log/slog"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
)

// hold is the guard's own fence.
type hold struct {
	config fence.Config
	log    *slog.Logger
	rec    *layout
	seat   *guardSeat
	// fence is made ahead of need. It touches nothing until it is active.
	fence  *fence.Fence
	active bool
	// serial is that of the order being enforced; agents' serials may repeat.
	serial  uint64
	damaged bool
}

func newHold(opts Options, rec *layout, seat *guardSeat) (*hold, error) {
	h := &hold{log: opts.Logger, rec: rec, seat: seat, config: fence.Config{
		HostRoot: opts.HostRoot, RunDir: opts.RunDir, RuntimeSocket: opts.RuntimeSocket,
		OwnNamespace: opts.OwnNamespace, Logger: opts.Logger,
	}}
	return h, h.prepare()
}

func (h *hold) prepare() error {
	f, err := fence.New(h.config)
	if err != nil {
		return fmt.Errorf("prepare the fence: %w", err)
	}
	h.fence = f
	return nil
}

// turn enforces the order in force, unless a live agent can be left to.
func (h *hold) turn(o *orders, agentLive func() bool) state {
	s, due := h.due(o, agentLive)
	if due && !h.active {
		// See Link.awaitLetGo for why the record is read again.
		h.seat.holding.Add(1)
		if s, due = h.due(o, agentLive); !due || !h.activate() {
			h.seat.holding.Add(-1)
			return s
		}
	}
	if !due {
		h.letGo()
		return s
	}
	// Asked first, so that the serial of a lapse never goes with the order before it.
	lapsed := o.Lapse.passed()
	order := o.inForce(s)
	order.Serial = 4*o.edition + 4
	if lapsed {
		order.Serial += 2
	}
	if s.is(fired) {
		order.Serial++
	}
	if order.Serial != h.serial {
		h.serial = order.Serial
		h.fence.Enforce(order)
		h.log.Warn("Holding the node's pods", "fired", s.is(fired), "deadline", s.deadline(), "now", boottime.Now())
	}
	return s
}

func (h *hold) due(o *orders, agentLive func() bool) (state, bool) {
	s, err := h.rec.snapshot(o)
	if err != nil && !h.damaged {
		h.log.Error("The record is damaged; keeping the last good orders", "error", err)
	}
	h.damaged = err != nil
	// Past the deadline, the agent's word counts only once it has verified its fence.
	if s.latched() || s.is(fired) && !s.is(verified) && !s.mayRun(boottime.Now()) {
		return s, true
	}
	return s, (s.is(fired) || o.inForce(s).StopsAny()) && !agentLive()
}

func (h *hold) activate() bool {
	if h.fence == nil {
		if err := h.prepare(); err != nil {
			h.log.Error("Cannot fence", "error", err)
			return false
		}
	}
	h.active = true
	return true
}

// letGo stops asserting the order, and lifts nothing.
func (h *hold) letGo() {
	if !h.active {
		return
	}
	old := h.fence
	h.fence, h.active, h.serial = nil, false, 0
	// Closing may wait for the runtime, and the watchdog cannot.
	go func() {
		if err := old.Close(); err != nil {
			h.log.Warn("Closing the fence", "error", err)
		}
		h.seat.holding.Add(-1)
	}()
	h.log.Info("Leaving the hold to the agent")
	if err := h.prepare(); err != nil {
		h.log.Error("Cannot fence", "error", err)
	}
}

// verified reports whether the guard has itself verified the fence of a fired node.
func (h *hold) verified() bool {
	if !h.active || h.serial%2 == 0 {
		return false
	}
	report := h.fence.Report()
	return report.Serial == h.serial && report.Verified
}

func (h *hold) changed() <-chan struct{} {
	if !h.active {
		return nil
	}
	return h.fence.Changed()
}
