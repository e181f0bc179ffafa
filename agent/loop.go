package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/footprint"
)

// node is a running agent. One goroutine, the loop, owns every field but those
// that never change after start. It never waits for the network, the disk or
// the runtime: other goroutines do, and send it news.
type node struct {
	opts    Options
	log     *slog.Logger
	metrics *metrics
	client  *kube.Client
	events  *events.Recorder
	bootID  core.BootID
	news    chan news
	// report is the loop's latest account, for the HTTP endpoints.
	report atomic.Pointer[report]

	core      *core.Agent
	config    config.Config
	contacts  codec.Contacts
	faults    faults
	enforcer  enforcer
	peers     peers
	view      view
	chronicle chronicle
	anchor    anchor
	unit      unit
	linked    linked
	// suspension is what an operator has asked.
	suspension suspension
	// signalledAt is zero until the agent is asked to stop.
	signalledAt core.Instant
	departure   departure
}

// news is something for the loop to do, at the time given.
type news func(now core.Instant)

func (n *node) tell(ctx context.Context, f news) {
	select {
	case n.news <- f:
	case <-ctx.Done():
	}
}

// run is the loop. The end of signal asks it to stop, and is not the end of its work.
func (n *node) run(signal context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(signal))
	defer cancel()
	n.resumeStopping()
	n.connect()
	go n.notify(ctx)
	go n.background(ctx, n.config, n.faults.has(core.ReasonCrashLoop))

	stop := signal.Done()
	timer := time.NewTimer(0)
	for {
		wake := n.step(ctx)
		if n.finished(clock.Now()) {
			break
		}
		timer.Reset(wake.Since(clock.Now()))
		select {
		case <-timer.C:
		case f := <-n.news:
			f(clock.Now())
		case message := <-n.peers.inbox():
			n.receive(ctx, message)
		case <-n.peers.changed():
			n.updateMembers()
		case <-n.enforcer.fence.Changed():
			n.updateProgress()
		case <-stop:
			stop = nil
			n.stop(clock.Now())
		case <-n.enforcer.link.Superseded():
			n.log.Info("Making way for another agent")
			return n.close()
		}
	}
	n.log.Info("Stopped", "state", n.core.Status(clock.Now()).State)
	return n.close()
}

// step lets the core decide, and carries that out in the order that it demands.
func (n *node) step(ctx context.Context) (wake core.Instant) {
	n.followAnchor()
	n.core.SetUnfit(n.orUnanchored(n.standDown(clock.Now())))
	n.restrain(ctx, clock.Now())
	out := n.core.Step(clock.Now())
	for n.post(out) {
		// The guard got there first. What the core asked for still has to be answered.
		n.core.GuardFenced(clock.Now())
		n.dispatch(ctx, out)
		out = n.core.Step(clock.Now())
	}
	n.enforcer.enforce()
	n.noteBootHold(out.Order)
	n.dispatch(ctx, out)
	n.publish()
	return n.linkWake(out.Wake)
}

func (n *node) dispatch(ctx context.Context, out core.Output) {
	n.send(ctx, out.Heartbeats)
	timeout := n.config.Timing.Grace
	if out.Write != nil {
		go n.writeLease(ctx, timeout, *out.Write, n.view.nodeGone)
	}
	for _, name := range out.Reads {
		go n.readLease(ctx, timeout, name)
	}
	if out.ReadKubelet {
		go n.readKubelet(ctx, timeout)
	}
	if out.Save != nil {
		go n.save(ctx, *out.Save)
	}
	for _, event := range out.Events {
		n.announce(event)
	}
}

func (n *node) save(ctx context.Context, state core.Stored) {
	err := codec.SaveState(n.statePath(stateFile), state)
	n.tell(ctx, func(now core.Instant) {
		if n.faults.set(core.ReasonDiskFailed, err) && err != nil {
			n.log.Error("Cannot store the agent's state", "error", err)
		}
		n.core.Saved(now, err == nil)
	})
}

// background starts everything that the node's own Lease can do without. An agent
// that keeps crashing first gives itself time to disarm, in case the cause is here.
func (n *node) background(ctx context.Context, cfg config.Config, crashing bool) {
	if crashing && !clock.Sleep(ctx, cfg.Timing.Suspect) {
		return
	}
	go footprint.Economise(ctx)
	go n.client.Run(ctx)
	go n.events.Run(ctx)
	go n.serve(ctx, cfg.MetricsPort)
	go n.checkFence(ctx)
	go n.watchConfig(ctx)
	go n.watchKeys(ctx)
	go n.watchNode(ctx)
	go n.watchPods(ctx)
	go n.watchNamespaces(ctx)
	go n.watchRevoked(ctx)
	go n.watchSuspensions(ctx)
}

// close frees the gossip port before it lets the next agent in.
func (n *node) close() error {
	defer n.chronicle.Close()
	return errors.Join(n.peers.close(), n.enforcer.close())
}
