package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
)

// Remains is what the record says of a node that has no real agent.
type Remains struct {
	Armed, Fired bool
	Guarded      bool
}

// Dismantle ends the node's stand-in, guards and watchdog, calls lift, and removes
// the guard's files. Nothing is changed if a real agent runs, which gives
// ErrAgentRunning, or if allow objects. No agent can start meanwhile.
func Dismantle(ctx context.Context, opts Options, allow func(Remains) error, lift func() error) (err error) {
	if err := checkRunDir(opts); err != nil {
		return err
	}
	r, err := openRecord(ctx, opts.RunDir, opts.Logger)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	if r.held(claimLock) {
		return r.refusal(ctx, claimLock)
	}
	var o orders
	ask := func() error {
		s, err := r.snapshot(&o)
		if err != nil {
			return err
		}
		s = s.at(boottime.Now())
		return allow(Remains{Armed: s.is(armed), Fired: s.is(fired), Guarded: r.anyGuard()})
	}
	if err := ask(); err != nil {
		return err
	}
	if err := r.claim(ctx); err != nil {
		return err
	}
	// The stand-in may have armed the node since. After a refusal the guard starts another.
	if err := ask(); err != nil {
		return err
	}

	// A guard leaves, and stops its watchdog, once the node is disarmed and holds nothing.
	r.wanted.Store(false)
	r.disarm(o.OnExpiry, boottime.Now)
	r.ringGuards()
	if err := r.awaitNoGuard(ctx, opts); err != nil {
		return err
	}
	if err := lift(); err != nil {
		return err
	}
	for _, top := range hierarchies(filepath.Join(opts.HostRoot, "sys/fs/cgroup")) {
		removeCgroups(top)
	}
	for _, log := range []string{guardLog, standInLog} {
		_ = os.Remove(filepath.Join(opts.RunDir, log)) // There need be none.
		_ = os.Remove(filepath.Join(opts.RunDir, strings.TrimSuffix(log, ".log")+".old.log"))
	}
	return os.Remove(r.file.Name())
}

// checkRunDir objects to a folder that the running guard does not use. Its empty record
// would make an armed node look abandoned.
func checkRunDir(opts Options) error {
	if _, err := os.Stat(filepath.Join(opts.RunDir, recordName)); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, top := range hierarchies(filepath.Join(opts.HostRoot, "sys/fs/cgroup")) {
		// Where there is no such cgroup, there is no guard.
		if pids, _ := os.ReadFile(filepath.Join(top, cgroupName, "cgroup.procs")); len(pids) > 0 {
			return fmt.Errorf("a guard runs, but its record is not in %s: give the agent's own --run-dir", opts.RunDir)
		}
	}
	return nil
}

// disarm ends any fence, and leaves no order. A fence has to be adopted first, and
// keeps its order meanwhile: a guard that enforced an empty one would thaw paused pods.
func (l *layout) disarm(fenced fence.Order, now func() time.Duration) {
	for {
		if _, next := new(poster).post(l, Post{}, now); !next.latched() {
			return
		}
		new(poster).post(l, Post{Fenced: true, Current: fenced, OnExpiry: fenced}, now)
	}
}

func (r *record) anyGuard() bool {
	for seat := range guardSeats {
		if r.held(guardLock(seat)) {
			return true
		}
	}
	return false
}

// awaitNoGuard kills a guard that does not leave, unless it feeds a watchdog.
func (r *record) awaitNoGuard(ctx context.Context, opts Options) error {
	gone := func() bool { return !r.anyGuard() }
	if r.watchdog.get() != "" && gone() {
		// A guard died and left the timer running. Only another can stop it.
		p, err := startGuard(opts, nil)
		if err != nil {
			return fmt.Errorf("stop the watchdog: %w", err)
		}
		await(ctx, limits.start, p.exited)
		p.close()
	}
	await(ctx, 2*exitTime, gone)
	if device := r.watchdog.get(); device != "" {
		return r.because("the watchdog " + device + " cannot be stopped, so its guard has to stay until the next boot")
	}
	for seat := range guardSeats {
		r.signal(guardLock(seat), unix.SIGKILL)
	}
	if !await(ctx, exitTime, gone) {
		return errors.Join(errors.New("a guard does not end: run this in the host's PID namespace"), ctx.Err())
	}
	return nil
}
