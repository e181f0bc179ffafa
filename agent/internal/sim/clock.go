package sim

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// maxDrift is how far a clock may run from true time, in parts per million. Two
// clocks differ by up to 1%.
const maxDrift = 5000

// clock is one machine's CLOCK_BOOTTIME.
type clock struct {
	boot  time.Duration
	drift int64
}

func (c clock) read(now time.Duration) core.Instant {
	up := now - c.boot
	return core.Instant(sec + up + time.Duration(int64(up)*c.drift/1e6))
}

// when returns a true time, no more than a few nanoseconds late, at which the
// clock has reached t.
func (c clock) when(t core.Instant) time.Duration {
	return c.boot + time.Duration(int64(time.Duration(t)-sec)*1e6/(1e6+c.drift)) + 3
}

type event struct {
	at time.Duration
	// serial orders simultaneous events.
	serial uint64
	do     func()
}

func (e *event) before(o *event) bool { return e.at < o.at || e.at == o.at && e.serial < o.serial }

// agenda is a heap of events. It is the simulator's inner loop, which cannot
// afford the allocation per event that container/heap makes.
type agenda struct {
	events []event
	serial uint64
}

func (a *agenda) push(at time.Duration, do func()) {
	a.serial++
	e := event{at, a.serial, do}
	a.events = append(a.events, e)
	i := len(a.events) - 1
	for ; i > 0 && e.before(&a.events[(i-1)/2]); i = (i - 1) / 2 {
		a.events[i] = a.events[(i-1)/2]
	}
	a.events[i] = e
}

func (a *agenda) pop() event {
	n := len(a.events) - 1
	first, last := a.events[0], a.events[n]
	i := 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && a.events[child+1].before(&a.events[child]) {
			child++
		}
		if !a.events[child].before(&last) {
			break
		}
		a.events[i] = a.events[child]
	}
	a.events[i] = last
	a.events = a.events[:n]
	return first
}
