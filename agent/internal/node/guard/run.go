package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// guard is the state of the guard process. One goroutine owns it.
type guard struct {
	opts   Options
	log    *slog.Logger
	rec    *record
	seat   int
	orders orders
	// wakeups carries timers and the exits of other processes.
	wakeups  chan struct{}
	cgroup   *cgroup
	hold     *hold
	agent    *agentWatch
	watchdog *watchdog
	// choresAt is when the slow checks are next due.
	choresAt time.Duration
	// abandoned says that only pods without cgroups are held, for nobody.
	abandoned bool
}

// Run is the guard process, which only a Link can start. It returns when the
// node no longer needs a guard, when a newer guard has taken over, or when ctx
// ends. It lifts nothing, and leaves the watchdog of an armed node running.
func Run(ctx context.Context, runDir string) error {
	var opts Options
	if err := json.Unmarshal([]byte(os.Getenv(optionsVar)), &opts); err != nil {
		return errors.New("the guard is started by the agent, not by hand")
	}
	// What remains is the agent's environment, for the stand-in.
	if err := os.Unsetenv(optionsVar); err != nil {
		return err
	}
	opts.RunDir = runDir
	opts.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("guard", os.Getpid())
	r, err := openRecord(ctx, runDir, opts.Logger)
	if err != nil {
		return err
	}
	// The record stays mapped, and the seat taken, until the process exits: a
	// fence may still be closing.
	g := &guard{opts: opts, log: opts.Logger, rec: r, wakeups: make(chan struct{}, 1)}
	if err := g.run(ctx); err != nil {
		r.problem.set(err.Error())
		return err
	}
	return nil
}

func (g *guard) run(ctx context.Context) (err error) {
	bell := make(chan os.Signal, 1)
	signal.Notify(bell, doorbell)
	defer signal.Stop(bell)
	if g.seat, err = g.rec.seatGuard(); err != nil {
		return err
	}
	seat := &g.rec.guards[g.seat]
	defer seat.ready.Store(false)
	g.cgroup = &cgroup{hostRoot: g.opts.HostRoot}
	defer g.cgroup.leave()
	if err := g.cgroup.enter(); err != nil {
		return fmt.Errorf("leave the agent's cgroup: %w", err)
	}
	if g.hold, err = newHold(g.opts, g.rec.layout, seat); err != nil {
		return err
	}
	alarm, err := newAlarm(g.wakeups)
	if err != nil {
		return err
	}
	defer alarm.close()
	protect(g.log)
	g.agent = &agentWatch{opts: g.opts, rec: g.rec, wakeups: g.wakeups, realAt: boottime.Now()}
	g.watchdog = &watchdog{opts: g.opts, rec: g.rec.layout}

	stop := ctx.Done()
	for first := true; ; first = false {
		next, done := g.turn(ctx, first)
		if done {
			return nil
		}
		if err := alarm.set(next); err != nil {
			return err
		}
		select {
		case <-g.wakeups:
		case <-bell:
		case <-g.hold.changed():
		case <-stop:
			stop = nil
		}
	}
}

func (r *record) seatGuard() (int, error) {
	for seat := range guardSeats {
		if r.take(guardLock(seat)) {
			g := &r.guards[seat]
			g.ready.Store(false)
			g.holding.Store(0)
			g.turnedAt.set(boottime.Now())
			return seat, nil
		}
	}
	return 0, fmt.Errorf("%d earlier guards have not exited", guardSeats)
}

// turn does what is due, the most urgent first, and returns when to turn again.
func (g *guard) turn(ctx context.Context, first bool) (next time.Duration, done bool) {
	r, seat := g.rec, &g.rec.guards[g.seat]
	r.expire(boottime.Now())
	s := g.hold.turn(&g.orders, g.agent.live)
	now := boottime.Now()
	seat.turnedAt.set(now)
	if first {
		r.problem.set("")
		seat.ready.Store(true)
		r.chief.Store(uint64(g.seat))
		r.ringGuards()
		g.log.Info("Guarding")
	}
	chief := r.chief.Load() % guardSeats
	if chief != uint64(g.seat) && (!r.held(guardLock(int(chief))) || !r.guards[chief].ready.Load()) {
		r.chief.CompareAndSwap(chief, uint64(g.seat))
	}
	safe := func() bool {
		s := r.load()
		return s.mayRun(boottime.Now()) || s.is(fired) && (g.hold.verified() || s.is(verified) && g.agent.live())
	}
	next = now + idleTick
	if g.opts.WatchdogDevice != "" || g.watchdog.open() || g.orders.Lapse.At != 0 || !s.mayRun(now) || g.hold.active {
		next = now + tick
	}
	if s.is(armed) && (now < s.deadline() || !s.is(fired)) {
		next = min(next, s.deadline())
	}

	if replaced := r.chief.Load() != uint64(g.seat); replaced || ctx.Err() != nil {
		// Closing a watchdog feeds it, so a guard stays while a reset is due.
		if g.watchdog.open() && !safe() {
			return next, false
		}
		if !replaced && !s.is(armed) {
			g.watchdog.stop()
		}
		g.watchdog.abandon()
		r.ringGuards()
		g.log.Info("Leaving", "replaced", replaced)
		return 0, true
	}
	if busy := g.watchdog.turn(g.needsWatchdog, safe); busy {
		next = min(next, now+10*time.Millisecond)
	}
	g.chores(now, s)
	next = min(next, g.agent.turn(now, s.is(armed) || g.holdsPods(s)))
	return next, g.retire(ctx)
}

func (g *guard) chores(now time.Duration, s state) {
	order := g.orders.inForce(s)
	if s.is(armed) || now-g.agent.realAt < limits.abandoned || !order.StopsAny() {
		g.abandoned = false
	} else if now >= g.choresAt {
		g.abandoned = !g.cgroup.anyPod(order)
	}
	if now >= g.choresAt {
		g.choresAt = now + time.Second
		trimLog(filepath.Join(g.opts.RunDir, guardLog))
		trimLog(filepath.Join(g.opts.RunDir, standInLog))
	}
}

// inDemand reports whether the node is armed or may be about to arm.
func (g *guard) inDemand() bool {
	return g.rec.wanted.Load() && g.rec.held(agentLock) || g.rec.load().is(armed)
}

// needsWatchdog lets an agent that has verified its fence do without, as at a shutdown. A
// timer that ran on would reset a machine that is to power off.
func (g *guard) needsWatchdog() bool {
	dispensed := g.rec.load().is(fired|verified) && !g.rec.wanted.Load() && g.rec.held(agentLock)
	return g.inDemand() && !dispensed
}

func (g *guard) holdsPods(s state) bool { return g.orders.inForce(s).StopsAny() && !g.abandoned }

// retire reports whether the node has no more use for a guard.
func (g *guard) retire(ctx context.Context) bool {
	needed := func() bool {
		s, _ := g.rec.snapshot(&g.orders)
		return g.inDemand() || g.orders.Lapse.pending() || g.holdsPods(s) || g.watchdog.running()
	}
	if needed() {
		return false
	}
	// An agent wants a guard and then checks for one. Looking again after ceasing
	// to be ready means that it never arms on a guard that is leaving.
	ready := &g.rec.guards[g.seat].ready
	ready.Store(false)
	if needed() {
		ready.Store(true)
		return false
	}
	g.agent.dismissStandIn(ctx)
	g.log.Info("Leaving: the node is disarmed and holds nothing")
	return true
}
