package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// Attach makes the caller the node's one agent. A real agent takes over from a
// stand-in, and waits two seconds for another real one to exit; a stand-in
// displaces nobody. Either gets ErrAgentRunning if it cannot have the node.
//
// A record that is damaged, or of another version, is an error for as long as a
// process uses it. After that it is started afresh, and nothing is inherited.
func Attach(ctx context.Context, opts Options) (*Link, Inherited, error) {
	if err := opts.complete(); err != nil {
		return nil, Inherited{}, err
	}
	r, err := openRecord(ctx, opts.RunDir, opts.Logger)
	if err != nil {
		return nil, Inherited{}, err
	}
	if opts.StandIn {
		if r.held(claimLock) || !r.take(agentLock) {
			err = ErrAgentRunning
		}
	} else {
		err = r.claim(ctx)
	}
	if err != nil {
		return nil, Inherited{}, errors.Join(err, r.close())
	}
	inherited := r.inherit(boottime.Now(), opts.StandIn)
	return newLink(r, opts), inherited, nil
}

func (o *Options) complete() error {
	switch {
	case o.RunDir == "":
		return errors.New("the guard needs a run directory")
	case len(o.GuardArgs) == 0 || len(o.StandInArgs) == 0:
		return errors.New("the guard needs the arguments that start a guard and a stand-in")
	case o.WatchdogDevice != "" && o.WatchdogTimeout < time.Second:
		return fmt.Errorf("the watchdog timeout is %v, and a device needs at least 1s", o.WatchdogTimeout)
	}
	if o.HostRoot == "" {
		o.HostRoot = "/"
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	return nil
}

// claim takes the node for a real agent.
func (r *record) claim(ctx context.Context) error {
	if !await(ctx, exitTime, func() bool { return r.take(claimLock) }) {
		return r.refusal(ctx, claimLock)
	}
	// No stand-in starts from here on, but one may be running or about to sit down.
	for range 3 {
		if r.take(agentLock) {
			return nil
		}
		if p := r.find(agentLock); p != nil {
			// Waiting for the process, not the lock, also frees its ports.
			dismiss(ctx, p)
			p.close()
			if r.take(agentLock) {
				r.unfinished.Store(false)
				return nil
			}
		}
	}
	return r.refusal(ctx, agentLock)
}

func (r *record) refusal(ctx context.Context, l lock) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	pid, _ := r.holder(l)
	return fmt.Errorf("%w: process %d holds %s", ErrAgentRunning, pid, r.file.Name())
}

// dismiss ends a stand-in, by force if it does not yield.
func dismiss(ctx context.Context, p *process) {
	p.signal(doorbell)
	if !await(ctx, yieldTime, p.exited) && ctx.Err() == nil {
		p.signal(unix.SIGKILL)
		await(ctx, exitTime, p.exited)
	}
}

// inherit takes the record over from the previous agent.
func (l *layout) inherit(now time.Duration, standIn bool) Inherited {
	if l.unfinished.Swap(true) {
		oldest := &l.crashes[0]
		for i := range l.crashes {
			if l.crashes[i].get() < oldest.get() {
				oldest = &l.crashes[i]
			}
		}
		oldest.set(max(l.attachedAt.get(), l.postedAt.get()))
	}
	silentSince := l.postedAt.get()
	l.postedAt.set(0)
	l.attachedAt.set(now)
	l.standIn.Store(standIn)
	l.wanted.Store(false)
	l.dismissed.Store(false)

	// The new agent has to adopt a fence before it can end it.
	l.state.And(^uint64(adopted | verified))
	s := l.expire(now)
	inherited := Inherited{Armed: s.is(armed), Deadline: s.deadline(), Fired: s.is(fired), SilentSince: silentSince}
	for i := range l.crashes {
		if at := l.crashes[i].get(); at > 0 && now-at < crashWindow {
			inherited.Crashes++
		}
	}
	return inherited
}
