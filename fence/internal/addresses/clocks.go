package addresses

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// hundredth is the unit of an address's stamp, of a process's start, and of times(2).
	hundredth = 10 * time.Millisecond
	// rounding covers what the clocks lose by counting in hundredths and in jiffies.
	rounding = 3 * hundredth
	// bootPhase is how long after its start a machine may still be bringing up its own addresses.
	bootPhase = time.Hour
)

// clocks relates an address's stamp to a process's start. The stamp counts jiffies, which stop
// during a suspend, and it wraps after 497 days. The start is on the boot clock, which does neither.
type clocks struct {
	// stamp is what an address that is added now would get, or just above, before it is cut to 32 bits.
	stamp uint64
	// awake is the time since the boot, without suspends.
	awake time.Duration
}

func clock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // Every kernel has the clocks that are asked for.
	return time.Duration(now.Nano())
}

// readClocks takes the jiffies from times(2), because they do not start together with any other clock.
func readClocks() clocks {
	var jiffy unix.Timespec
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &jiffy) // That clock advances once in each jiffy.
	length := uint64(jiffy.Nano())
	perSecond := (uint64(time.Second) + length/2) / length
	awake := clock(unix.CLOCK_MONOTONIC)
	ticks, _ := unix.Times(&unix.Tms{}) // Only a bad pointer fails.
	// The kernel starts its count of jiffies five minutes short of 2^32, and a stamp leaves that out.
	jiffies := uint64(ticks)*uint64(hundredth)/length - (1<<32 - 300*perSecond)
	// That has rounded down twice, and a stamp that seemed to lie ahead would be read as 497 days old.
	return clocks{stamp: jiffies*100/perSecond + 2, awake: awake}
}

// after reports whether an address with this stamp was added after a process with this start began.
// Nothing says when the machine was suspended, so all suspends count as later than the address.
// Of the times that a wrapped stamp can mean, it takes the latest, unless one lies in the boot phase.
func (c clocks) after(stamp uint32, start uint64) bool {
	if c.stamp >= 1<<32 && time.Duration(stamp)*hundredth < bootPhase {
		return false
	}
	age := time.Duration(uint32(c.stamp)-stamp) * hundredth
	return c.awake-age > time.Duration(start)*hundredth+rounding
}
