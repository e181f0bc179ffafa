package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// This file takes a seal from holding its queue to having failed it.

const (
	// stuckAfter is how long a discarded volume may stay sealed before it is reported as stuck.
	stuckAfter = 30 * time.Second
	// lastRetry is the longest wait between two attempts to fail a queue.
	lastRetry = 2 * time.Second
)

// pin does not wait, since the path to a mount may lead through a filesystem that hangs.
func (r *round) pin(key string, s *seal) {
	if fs := r.table.byKey[key]; fs != nil && s.pin == nil && s.Transport.NeedsPin() {
		hostRoot := r.cfg.HostRoot
		s.pin = sync.OnceValue(func() *transport.Pin { return transport.NewPin(hostRoot, fs.id, fs.mounts) })
		go s.pin()
	}
}

func (s *seal) unpin() {
	if pin := s.pin; pin != nil {
		s.pin = nil
		go func() {
			s.inUse.Lock()
			defer s.inUse.Unlock()
			pin().Close()
		}()
	}
}

// failQueue goes on with a seal that is in force, once one of its pods has been discarded.
func (r *round) failQueue(key string, s *seal) {
	if s.Stage == holding && !r.orders.some(s.Pods, func(fate Fate) bool { return fate.Discarded }) {
		s.discardedAt = time.Time{}
		return
	}
	if s.discardedAt.IsZero() {
		s.discardedAt = time.Now()
	}
	if s.Stage == holding {
		if s.cause = r.protected(key, s); s.cause == "" {
			s.Stage, s.Dead, s.cause = failing, !s.Transport.Recovers(), errUnfinished.Error()
			r.store(key, s)
		}
	}
	since := time.Since(s.discardedAt)
	if a := s.attempt; a != nil && a.ended() && a.err != nil {
		s.cause = a.err.Error()
	}
	if s.Stage == failing && s.attempt.retryDue(min(since/2, lastRetry)) {
		way, pin, hostRoot := s.Transport, s.pin, r.cfg.HostRoot
		writing := r.orders.some(s.Pods, func(fate Fate) bool { return fate.Tasks })
		s.inUse.Lock()
		s.attempt = r.try(func() error {
			defer s.inUse.Unlock()
			var pinned *transport.Pin
			if pin != nil {
				pinned = pin()
			}
			if err := transport.Fail(hostRoot, way, pinned); err != nil || !writing {
				return err
			}
			return errors.New("its pod still has a task in the kernel")
		})
	}
	// A pod that shares the volume may be waiting for its own verdict, which is no fault.
	awaitsVerdict := s.Stage == holding && !r.orders.some(s.Pods, Fate.free) && r.orders.some(s.Pods, func(fate Fate) bool { return fate.Sealed })
	if since > stuckAfter && !awaitsVerdict {
		r.result.Stuck = append(r.result.Stuck, Stuck{s.Volume, cmp.Or(s.cause, errUnfinished.Error()), s.remedy()})
	}
}

// protected says whose volume or filesystem would be lost with the queue, if anybody's.
func (r *round) protected(key string, s *seal) string {
	f := r.findings[key]
	if f != nil && f.failsHost {
		return cmp.Or(f.Detail, "a filesystem of the host's would fail with it")
	}
	return r.otherUser(s.Pods, s.Transport.Fails(), false)
}

func (r sealRecord) remedy() string {
	return fmt.Sprintf("reset the machine without a clean shutdown; or %s, and then run `picket unseal %s` on the node", r.Transport.Remedy(), r.Volume)
}
