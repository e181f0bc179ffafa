// Package boottime reads the clock that permits are measured on.
package boottime

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Now returns the time since boot on CLOCK_BOOTTIME. Unlike Go's monotonic
// clock it counts time spent in suspend, and its readings can be compared
// between the processes of one boot.
func Now() time.Duration {
	var ts unix.Timespec
	// It is raw because unix.ClockGettime wakes the runtime's monitor thread at every reading.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&ts)), 0); errno != 0 {
		// Every kernel that Go runs on has this clock. If a filter hides it, no
		// permit may seem to last; half the range leaves room to add a term.
		return math.MaxInt64 / 2
	}
	return time.Duration(ts.Nano())
}
