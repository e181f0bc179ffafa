// Package boottime reads the clock that permits are measured on.
package boottime

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since boot on CLOCK_BOOTTIME. Unlike Go's monotonic
// clock it counts time spent in suspend, and its readings can be compared
// between the processes of one boot.
func Now() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts); err != nil {
		// Every kernel that Go runs on has this clock. If a filter hides it, no
		// permit may seem to last; half the range leaves room to add a term.
		return math.MaxInt64 / 2
	}
	return time.Duration(ts.Nano())
}
