package guard

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	recordMagic   = "picketGR"
	recordVersion = 1
	recordSize    = int(unsafe.Sizeof(layout{}))
	// guardSeats leaves room for a successor beside guards stuck in the kernel.
	guardSeats = 4
)

// layout is the record, in the machine's byte order. Any change needs a new
// recordVersion; magic and version never move.
type layout struct {
	magic   [8]byte
	version uint32
	_       uint32
	bootID  [40]byte

	state atomic.Uint64

	// The agent's part.
	attachedAt, postedAt, patience stamp
	crashes                        [8]stamp
	// unfinished is set from Attach to a clean Close.
	unfinished, standIn, wanted atomic.Bool
	// dismissed asks a stand-in to exit because the node no longer needs one.
	dismissed atomic.Bool

	// The guards' part. The chief is the newest; any other is on its way out.
	chief   atomic.Uint64
	guards  [guardSeats]guardSeat
	problem text
	// watchdog names a device whose timer may be running, whether or not anyone
	// has it open. watchdogTimeout is zero unless the device can be relied on.
	watchdog        text
	watchdogTimeout stamp

	pages [2]page
}

type guardSeat struct {
	turnedAt stamp
	ready    atomic.Bool
	// holding counts the guard's fences that may still assert an order.
	holding atomic.Int32
}

// stamp is a shared duration, or a time on CLOCK_BOOTTIME.
type stamp struct{ ns atomic.Int64 }

func (s *stamp) get() time.Duration  { return time.Duration(s.ns.Load()) }
func (s *stamp) set(d time.Duration) { s.ns.Store(int64(d)) }

// text is a short shared string. Longer ones are cut.
type text struct {
	size  atomic.Uint64
	bytes [504]byte
}

func (t *text) get() string {
	return string(t.bytes[:min(t.size.Load(), uint64(len(t.bytes)))])
}

func (t *text) set(s string) {
	if t.get() != s {
		t.size.Store(0)
		t.size.Store(uint64(copy(t.bytes[:], s)))
	}
}

var errOtherBoot = errors.New("it is from another boot")

// parse checks that mem, which must be 8-byte aligned, is a record of this boot.
func parse(mem []byte, bootID [40]byte) (*layout, error) {
	if len(mem) < 12 || string(mem[:8]) != recordMagic {
		return nil, errors.New("it is not a guard record")
	}
	if v := *(*uint32)(unsafe.Pointer(&mem[8])); v != recordVersion {
		return nil, fmt.Errorf("it has version %d, and this picket reads version %d", v, recordVersion)
	}
	if len(mem) != recordSize {
		return nil, fmt.Errorf("it has %d bytes instead of %d", len(mem), recordSize)
	}
	l := (*layout)(unsafe.Pointer(&mem[0]))
	if l.bootID != bootID {
		return nil, errOtherBoot
	}
	if _, err := l.snapshot(&orders{}); err != nil {
		return nil, err
	}
	return l, nil
}

// format makes zeroed memory a record of a disarmed node. The magic comes last,
// so an interrupted format is never taken for a record.
func format(mem []byte, bootID [40]byte) *layout {
	l := (*layout)(unsafe.Pointer(&mem[0]))
	l.version, l.bootID = recordVersion, bootID
	copy(l.magic[:], recordMagic)
	return l
}

func (l *layout) load() state { return state(l.state.Load()) }

func (l *layout) swap(old, next state) bool {
	return l.state.CompareAndSwap(uint64(old), uint64(next))
}

// expire fires a deadline that has passed, and returns the resulting state.
func (l *layout) expire(now time.Duration) state {
	for {
		old := l.load()
		if next := old.at(now); next == old || l.swap(old, next) {
			return next
		}
	}
}
