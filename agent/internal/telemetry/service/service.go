// Package service keeps systemd informed of a daemon that it has started.
package service

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	startPoll  = 10 * time.Millisecond
	statusPoll = time.Second
)

// Pulse is a daemon's account of its main loop.
type Pulse struct {
	// Ready lets the units start that are ordered after this one.
	Ready bool
	// TurnedAt is when the loop last came round.
	TurnedAt core.Instant
	// Status is the line that `systemctl status` shows.
	Status string
}

// Ready lets the units start that are ordered after this one, for a program that has no more to report.
func Ready() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) } // If that fails, they start at the unit's timeout.

// Notify reports the pulse until ctx ends, and returns at once where nobody asked
// for that. It feeds the unit's watchdog only if the loop has turned since the last
// time. It may block, and so must not run in that loop.
func Notify(ctx context.Context, log *slog.Logger, pulse func() Pulse) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("Cannot tell whether systemd wants its watchdog fed", "error", err)
	}
	interval := statusPoll
	if timeout > 0 {
		interval = min(interval, timeout/4)
	}
	failing := false
	send := func(state string) bool {
		_, err := daemon.SdNotify(false, state)
		if err != nil && !failing {
			log.Warn("Cannot notify systemd", "error", err)
		}
		failing = err != nil
		return !failing
	}

	var told Pulse
	for {
		now := pulse()
		if now.Status != told.Status && send("STATUS="+now.Status) {
			told.Status = now.Status
		}
		if now.Ready && !told.Ready {
			told.Ready = send(daemon.SdNotifyReady)
		}
		if timeout > 0 && now.TurnedAt != told.TurnedAt && send(daemon.SdNotifyWatchdog) {
			told.TurnedAt = now.TurnedAt
		}
		pause := interval
		if !now.Ready {
			pause = startPoll
		}
		if !clock.Sleep(ctx, pause) {
			return
		}
	}
}
