package volumes

import (
	"errors"
	"time"
)

var errUnfinished = errors.New("the kernel has not finished")

// attempt is work that can hang with a device. Each has a goroutine, so that it stalls no other.
type attempt struct {
	done chan struct{}
	// These may be read once it has ended.
	endedAt time.Time
	err     error
}

// try starts the work, and has another round follow it.
func (k *Keeper) try(work func() error) *attempt {
	a := &attempt{done: make(chan struct{})}
	go func() {
		a.err = work()
		a.endedAt = time.Now()
		close(a.done)
		k.poke()
	}()
	return a
}

func (a *attempt) ended() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// retryDue is true of no attempt at all, and of one that failed long enough ago.
func (a *attempt) retryDue(pause time.Duration) bool {
	return a == nil || a.ended() && a.err != nil && time.Since(a.endedAt) >= pause
}
