package agent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/fence"
)

const (
	checkTimeout = 10 * time.Second
	checkPause   = 2 * time.Second
)

// enforcer is the agent's hold on the node: its own fence, and the guard behind it.
type enforcer struct {
	link  *guard.Link
	fence *fence.Fence
	// order and onExpiry are the core's orders as last translated.
	order, onExpiry fence.Order
	// next holds the order that the fence has yet to take up. Stopping a full node
	// takes longer than a juror may keep silent, so the loop does not wait for it.
	next     chan fence.Order
	queued   uint64
	finished chan struct{}
	// posted is what the guard has last accepted.
	posted atomic.Pointer[posted]
	// surveyed is the last survey that the core was given.
	surveyed *fence.Survey
}

type posted struct {
	serial uint64
	guard  core.Guard
}

// mayOpen reports whether an order is still the node's. After a stall the permit may have
// ended, and the guard have sealed the volumes, before the loop has had its next turn.
func (e *enforcer) mayOpen(serial uint64) bool {
	p := e.posted.Load()
	if p == nil || p.serial != serial {
		return false
	}
	return !p.guard.Armed || p.guard.Fenced || clock.Now() < p.guard.Deadline
}

func (e *enforcer) run() {
	defer close(e.finished)
	for order := range e.next {
		e.fence.Enforce(order)
	}
}

// enforce hands the fence the latest order, in place of one that is still waiting.
func (e *enforcer) enforce() {
	if e.queued == e.order.Serial {
		return
	}
	e.queued = e.order.Serial
	select {
	case <-e.next:
	default:
	}
	e.next <- e.order
}

// close carries out the last order, and lets the next agent in.
func (e *enforcer) close() error {
	close(e.next)
	<-e.finished
	return errors.Join(e.fence.Close(), e.link.Close(true))
}

// takeOver makes this process the node's one agent.
func (n *node) takeOver(ctx context.Context) (guard.Inherited, error) {
	e, o := &n.enforcer, n.opts
	var err error
	e.fence, err = fence.New(fence.Config{
		HostRoot: o.HostRoot, RunDir: o.RunDir, RuntimeSocket: n.config.RuntimeSocket, OwnNamespace: o.Namespace,
		MayOpen: e.mayOpen, Logger: n.log,
	})
	if err != nil {
		return guard.Inherited{}, err
	}
	var inherited guard.Inherited
	e.link, inherited, err = guard.Attach(ctx, guard.Options{
		RunDir: o.RunDir, HostRoot: o.HostRoot, RuntimeSocket: n.config.RuntimeSocket, OwnNamespace: o.Namespace,
		WatchdogDevice: n.config.Watchdog.Device, WatchdogTimeout: n.config.Watchdog.Timeout,
		GuardArgs: o.GuardArgs, StandInArgs: o.StandInArgs, StandIn: o.StandIn, Logger: n.log,
	})
	if err != nil {
		return inherited, errors.Join(err, e.fence.Close())
	}
	e.next, e.finished = make(chan fence.Order, 1), make(chan struct{})
	go e.run()
	e.link.Want(!n.config.DryRun)
	n.faults.set(core.ReasonFenceUnavailable, errors.New("the fence has not been checked yet"))
	return inherited, nil
}

// post hands the deadline to the guard, and reports whether the guard has
// already fenced the node.
func (n *node) post(out core.Output) (fired bool) {
	e := &n.enforcer
	translate(&e.order, out.Order)
	translate(&e.onExpiry, out.OnExpiry)
	fired = e.link.Post(guard.Post{
		Armed: out.Guard.Armed, Deadline: time.Duration(out.Guard.Deadline),
		Fenced: out.Guard.Fenced, Verified: out.Guard.Verified,
		Current: e.order, OnExpiry: e.onExpiry, Lapse: n.lapse(),
		// A hung agent's stand-in gets the other half of the permit to start in.
		Patience: n.config.Timing.Term / 2,
	})
	if !fired {
		e.posted.Store(&posted{out.Order.Serial, out.Guard})
	}
	return fired
}

var actions = map[core.Action]fence.Action{
	core.Run: fence.Run, core.Pause: fence.Pause, core.Kill: fence.Kill, core.Discard: fence.Discard,
}

func translate(to *fence.Order, from core.Order) {
	if to.Serial == from.Serial {
		return
	}
	*to = fence.Order{Serial: from.Serial, Others: actions[from.Others], Pods: make(map[fence.PodUID]fence.Action, len(from.Pods))}
	for uid, action := range from.Pods {
		to.Pods[fence.PodUID(uid)] = actions[action]
	}
	for _, uid := range from.Sealed {
		to.Sealed = append(to.Sealed, fence.PodUID(uid))
	}
}

// held returns what the previous agent was holding, which outlives a lost disk.
func (n *node) held() core.Order {
	order, err := n.enforcer.link.Held()
	if err != nil {
		n.log.Error("Cannot tell what the previous agent was holding", "error", err)
	}
	held := core.Order{Pods: map[core.PodUID]core.Action{}}
	for action, translated := range actions {
		if order.Others == translated {
			held.Others = action
		}
		for uid := range order.Pods {
			if order.Pods[uid] == translated {
				held.Pods[core.PodUID(uid)] = action
			}
		}
	}
	return held
}

// checkFence proves that the fence works, and keeps trying until it does.
func (n *node) checkFence(ctx context.Context) {
	for {
		attempt, cancel := context.WithTimeout(ctx, checkTimeout)
		err := n.enforcer.fence.Check(attempt)
		cancel()
		n.tell(ctx, func(core.Instant) {
			if n.faults.set(core.ReasonFenceUnavailable, err) && err != nil {
				n.log.Error("This node cannot be fenced", "error", err)
			}
		})
		if err == nil || !clock.Sleep(ctx, checkPause) {
			return
		}
	}
}
