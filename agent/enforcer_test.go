package agent

import (
	"slices"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/fence"
)

// racingGuard answers posts as guard.Link.Post promises to. The test says when it fires.
type racingGuard struct {
	backstop
	fired bool
	// onPost runs as a post arrives.
	onPost func()
	kernel recordedDeadline
}

// recordedDeadline notes what the kernel is told.
type recordedDeadline struct {
	kernelDeadline
	told []fence.Permit
}

func (d *recordedDeadline) Keep(p fence.Permit) { d.told = append(d.told, p) }

func (g *racingGuard) Post(p guard.Post) bool {
	g.onPost()
	g.fired = g.fired && !p.Fenced
	return g.fired
}

// armedFor returns the enforcer and the core of a node that has that much of its permit left.
func armedFor(left time.Duration, g *racingGuard) (*enforcer, *core.Agent) {
	cfg := config.Default()
	cfg.Timing.Term = time.Hour
	c := core.NewAgent(clock.Now(), core.Start{
		Self: core.Self{Node: "n1"}, Settings: core.Settings{Timing: cfg.Timing}, Guard: core.Guard{Armed: true, Deadline: clock.Now().Add(left)},
	})
	return &enforcer{config: &cfg, guard: g, deadline: &g.kernel, next: make(chan fence.Order, 1)}, c
}

func TestGuardWinsARaceWithThePermit(t *testing.T) {
	g := &racingGuard{fired: true}
	e, c := armedFor(time.Hour, g)
	g.onPost = func() {
		if len(e.next) > 0 {
			t.Errorf("the fence has %+v before the guard has accepted it", <-e.next)
		}
		if e.mayOpen(e.order.Serial) {
			t.Error("a seal may open under an order that the guard has not accepted")
		}
	}
	var dispatched []core.Output
	out := e.step(c, func(out core.Output) { dispatched = append(dispatched, out) })

	if len(dispatched) != 2 || dispatched[0].Order.Others != core.Run {
		t.Fatalf("there was no race: %+v", dispatched)
	}
	if order := <-e.next; !out.Guard.Fenced || g.fired || order.Others != fence.Discard {
		t.Errorf("the guard is told %+v, and the fence %+v", out.Guard, order)
	}
	if told := g.kernel.told; len(told) != 1 || told[0].Until != 0 {
		t.Errorf("the kernel is told %+v, and not only of the fence", told)
	}
	// The core has one request out at a time, and would wait for ever for one that was dropped.
	if !slices.Contains(dispatched[0].Reads, "n1") {
		t.Errorf("the step that lost asked to read %v", dispatched[0].Reads)
	}
	if !slices.Contains(dispatched[1].Events, core.Event{Kind: core.EventFenced, Reason: core.ReasonIsolated}) {
		t.Errorf("the fence is told as %+v", dispatched[1].Events)
	}
}

func TestSealOpensOnlyUnderTheOrderOfALivePermit(t *testing.T) {
	e, c := armedFor(time.Hour, &racingGuard{onPost: func() {}})
	out := e.step(c, func(core.Output) {})
	if order := <-e.next; order.Others != fence.Run || !e.mayOpen(order.Serial) || e.mayOpen(order.Serial+1) {
		t.Fatalf("the fence has %+v, and the guard has accepted %+v", order, e.posted.Load())
	}
	// The loop stalls until after its deadline, when the guard may have sealed the volumes.
	out.Guard.Deadline = clock.Now()
	e.post(out)
	if e.mayOpen(out.Order.Serial) {
		t.Error("a seal may open after the deadline")
	}
}
