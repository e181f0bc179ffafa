// Package clock is the real time that the agent and the controller run on.
package clock

import (
	"context"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Now is the time to give the core.
func Now() core.Instant { return core.Instant(boottime.Now()) }

// UntilRound returns the time until the wall clock next shows a multiple of d. Routine work
// that is done then shares a wake-up with the heartbeats.
func UntilRound(d time.Duration) time.Duration { return d - time.Duration(time.Now().UnixNano())%d }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
