package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
)

// Link is the agent's side of the guard. Its methods may be called concurrently.
type Link struct {
	opts       Options
	superseded chan struct{}
	changed    chan struct{}
	stop       func()
	// startErr is why the last guard could not be started.
	startErr atomic.Pointer[error]

	mu     sync.Mutex
	rec    *record // nil once closed
	poster poster
}

func newLink(r *record, opts Options) *Link {
	l := &Link{opts: opts, rec: r, superseded: make(chan struct{}), changed: make(chan struct{}, 1)}
	s := &supervisor{link: l, rec: r}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	l.stop = func() { cancel(); running.Wait() }
	r.ringGuards()
	return l
}

// Post tells the guard the agent's state and that it is alive.
//
// It returns true when a deadline has passed, whether the guard or this call
// noticed, or a fence was inherited. Such a post changes nothing, and neither
// does any other until one has Fenced set; that one returns false. A later post
// without Fenced ends the fence.
//
// When a post without Fenced returns false, no guard asserts an order any more,
// so the agent may lift. Only if one was doing so does Post wait, for at most a
// quarter of a second, after which it kills that guard.
func (l *Link) Post(p Post) (fired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.rec
	if r == nil {
		return false
	}
	r.patience.set(p.Patience)
	old, next := l.poster.post(r.layout, p, boottime.Now)
	first := r.postedAt.get() == 0
	r.postedAt.set(boottime.Now())
	if first || old&^deadlineBits != next&^deadlineBits || next.deadline() < old.deadline() {
		r.ringGuards()
		wake(l.changed)
	}
	if !p.Fenced && !next.latched() {
		l.awaitLetGo()
	}
	return r.load().latched()
}

// awaitLetGo pairs with hold.turn: the agent changes the state and then reads
// holding, a guard raises holding and then reads the state, so one sees the other.
func (l *Link) awaitLetGo() {
	r := l.rec
	for seat := range guardSeats {
		holding := &r.guards[seat].holding
		if holding.Load() == 0 {
			continue
		}
		p := r.find(guardLock(seat))
		p.signal(doorbell)
		letGo := func() bool { return holding.Load() == 0 || r.load().latched() || p.exited() }
		if !await(context.Background(), yieldTime, letGo) {
			p.signal(unix.SIGKILL)
			holding.Store(0)
			l.opts.Logger.Warn("Killed a guard that did not give up its hold", "pid", p.pid)
		}
		p.close()
		r.postedAt.set(boottime.Now())
	}
}

// Held returns the last Current order that any agent of this boot has posted.
func (l *Link) Held() (fence.Order, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var o orders
	if l.rec == nil {
		return o.Current, nil
	}
	_, err := l.rec.snapshot(&o)
	return o.Current, err
}

// Want asks for a guard, or lets it go. A node that is armed or holds pods has
// one regardless, but no watchdog once its fence is verified.
func (l *Link) Want(guard bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rec != nil && l.rec.wanted.Swap(guard) != guard {
		l.rec.ringGuards()
		wake(l.changed)
	}
}

// Check returns nil when a guard is running and the watchdog, if one is
// configured, runs with a timeout no longer than asked. It does not block, so it
// fails for a moment after Want(true), and while a dead guard is being replaced.
func (l *Link) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.rec
	switch {
	case r == nil:
		return errors.New("the link to the guard is closed")
	case os.Getpid() == 1:
		return errors.New("a guard would die with this agent, which is PID 1 of its namespace: set hostPID")
	case l.poster.err != nil:
		return l.poster.err
	case !r.guarded(boottime.Now()):
		if err := l.startErr.Load(); err != nil {
			return fmt.Errorf("cannot start a guard: %w", *err)
		}
		return r.because("no guard is running")
	case l.opts.WatchdogDevice == "":
		return nil
	}
	if t := r.watchdogTimeout.get(); t == 0 || t > l.opts.WatchdogTimeout || r.watchdog.get() != l.opts.WatchdogDevice {
		return r.because("the watchdog is not running")
	}
	return nil
}

func (r *record) because(what string) error {
	if problem := r.problem.get(); problem != "" {
		return fmt.Errorf("%s: %s", what, problem)
	}
	return errors.New(what)
}

// Superseded is closed in a stand-in when a real agent wants the node, or when
// the node is disarmed, holds nothing and no guard is wanted. The stand-in must
// exit at once: it is killed a quarter of a second later.
func (l *Link) Superseded() <-chan struct{} { return l.superseded }

// Close gives the node up, and so should be the agent's last act: if the node is
// armed or holds pods, a stand-in starts at once. Unless clean is set, this end
// counts as a crash.
func (l *Link) Close(clean bool) error {
	l.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.rec
	if r == nil {
		return nil
	}
	l.rec = nil
	switch {
	case l.opts.StandIn && r.supersedes():
		// A hand-over is no crash, but it must not hide a crash loop either.
		r.unfinished.Store(false)
	case clean:
		for i := range r.crashes {
			r.crashes[i].set(0)
		}
		r.unfinished.Store(false)
	}
	r.wanted.Store(false)
	var err error
	if s := r.load(); r.watchdog.get() != "" && !s.is(armed) && !r.guarded(boottime.Now()) {
		// A guard died and left the timer running. Only another can stop it.
		var p *process
		p, err = startGuard(l.opts, nil)
		await(context.Background(), exitTime, func() bool { return p.exited() || r.watchdog.get() == "" })
		p.close()
	}
	r.drop(agentLock)
	r.drop(claimLock)
	r.ringGuards()
	return errors.Join(err, r.close())
}

// supersedes reports whether a stand-in has to go.
func (r *record) supersedes() bool { return r.held(claimLock) || r.dismissed.Load() }
