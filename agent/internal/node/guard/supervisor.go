package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// supervisor is the part of a Link that keeps a guard running.
type supervisor struct {
	link   *Link
	rec    *record
	orders orders
	child  *process
	pace   pacer
	vigil  vigil
}

func (s *supervisor) run(ctx context.Context) {
	defer func() { s.child.close() }()
	bell := make(chan os.Signal, 1)
	signal.Notify(bell, doorbell)
	defer signal.Stop(bell)
	// A stand-in has to see at once that it is superseded.
	every := idleTick
	if s.link.opts.StandIn {
		every = tick
	}
	for {
		if s.link.opts.StandIn && s.rec.supersedes() {
			close(s.link.superseded)
			return
		}
		s.turn(boottime.Now())
		select {
		case <-ctx.Done():
			return
		case <-bell:
		case <-time.After(clock.UntilRound(every)):
		case <-s.link.changed:
		}
	}
}

func (s *supervisor) turn(now time.Duration) {
	r, opts := s.rec, s.link.opts
	s.vigil.turn(now)
	st, _ := r.snapshot(&s.orders)
	seated := s.endHungGuards(now, st)
	if !s.child.exited() {
		if seated || now-max(s.pace.last, s.vigil.since) < limits.start {
			return
		}
		s.child.signal(unix.SIGKILL)
	}
	needed := r.wanted.Load() || st.is(armed) || s.orders.inForce(st).StopsAny() || r.watchdog.get() != ""
	// A real agent runs a guard of its own version and settings. The earlier one
	// leaves when that is ready.
	if !needed || opts.StandIn && r.guarded(now) || now < s.pace.next() {
		return
	}
	s.pace.started(now)
	s.child.close()
	var err error
	if s.child, err = startGuard(opts, s.link.changed); err != nil {
		s.link.startErr.Store(&err)
		opts.Logger.Error("Cannot start a guard", "error", err)
		return
	}
	s.link.startErr.Store(nil)
	opts.Logger.Info("Started a guard", "log", filepath.Join(opts.RunDir, guardLog))
}

// endHungGuards reports whether this agent's own guard has a seat.
func (s *supervisor) endHungGuards(now time.Duration, st state) (seated bool) {
	r := s.rec
	for seat := range guardSeats {
		pid, held := r.holder(guardLock(seat))
		if !held {
			continue
		}
		own := s.child != nil && s.child.pid == pid
		limit := limits.guardSilence
		if !r.guards[seat].ready.Load() {
			limit = limits.start
		}
		if now-max(r.guards[seat].turnedAt.get(), s.vigil.since, s.pace.last) < limit {
			seated = seated || own
			continue
		}
		// The kernel feeds a watchdog whose holder dies, which would put off a
		// reset that is due. Such a guard is left hanging.
		if r.watchdog.get() == "" || st.mayRun(now) || st.is(verified) {
			r.signal(guardLock(seat), unix.SIGKILL)
			s.link.opts.Logger.Warn("Killed a guard that hung", "pid", pid)
		}
		if own {
			s.child.close()
			s.child = nil
		}
	}
	return seated
}

// guarded reports whether some guard is ready and turning.
func (r *record) guarded(now time.Duration) bool {
	for seat := range guardSeats {
		g := &r.guards[seat]
		if g.ready.Load() && now-g.turnedAt.get() < limits.guardSilence && r.held(guardLock(seat)) {
			return true
		}
	}
	return false
}

// optionsVar carries the Options to the guard, which is the same build.
const optionsVar = "PICKET_GUARD_OPTIONS_V1"

func startGuard(opts Options, exited chan<- struct{}) (*process, error) {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, fmt.Errorf("it needs pidfd_open, of Linux 5.3: %w", err)
	}
	_ = unix.Close(fd)
	encoded, err := json.Marshal(opts)
	if err != nil {
		return nil, err
	}
	env := append(os.Environ(), optionsVar+"="+string(encoded))
	return spawn(opts.GuardArgs, env, filepath.Join(opts.RunDir, guardLog), exited)
}
