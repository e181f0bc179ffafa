package controller

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// writePatience is how long a look waits for a write before it goes on without the answer.
	writePatience = time.Second
	// maxSlots bounds the writes of one kind that a replica has in flight. It leaves room
	// for every pod of a full node.
	maxSlots = 128
)

// errPending means that a write is still in flight, or has to wait for one that is.
var errPending = errors.New("a write is under way")

// writeKind tells writes apart as an admission webhook can.
type writeKind uint8

const (
	writeTaints writeKind = iota
	writeCondition
	writeLease
	writePod
	writeKinds
)

// slot is what one write changes on a node. It has at most one write in flight.
type slot struct {
	kind writeKind
	pod  core.PodUID
}

// slots holds a replica's writes in flight. They outlast the looks that began them, so
// that a slow admission webhook delays only the writes that it matches. That is safe
// because each write is conditional, and does no harm however late it lands (rule 14).
type slots struct {
	mu    sync.Mutex
	taken map[core.NodeName]map[slot]bool
	count [writeKinds]int
}

func (s *slots) take(node core.NodeName, at slot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken[node][at] || s.count[at.kind] >= maxSlots {
		return false
	}
	if s.taken == nil {
		s.taken = map[core.NodeName]map[slot]bool{}
	}
	if s.taken[node] == nil {
		s.taken[node] = map[slot]bool{}
	}
	s.taken[node][at] = true
	s.count[at.kind]++
	return true
}

func (s *slots) free(node core.NodeName, at slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count[at.kind]--
	if delete(s.taken[node], at); len(s.taken[node]) == 0 {
		delete(s.taken, node)
	}
}

// writer returns the writer for a look, which must not have read anything yet. It calls
// late with the result of each write that the look has stopped waiting for.
func (s *slots) writer(node core.NodeName, late func(error)) writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return writer{slots: s, node: node, busy: maps.Clone(s.taken[node]), late: late}
}

// writer makes the writes of one look.
type writer struct {
	slots *slots
	node  core.NodeName
	// busy holds the slots that were taken when the look began. Its reads may have missed
	// their writes, so it leaves them alone even once they are free.
	busy map[slot]bool
	late func(error)
}

// do runs a write in its slot and returns its result. It returns errPending if the slot is
// not free, if the write outlasts writePatience, or if giveUp is closed first.
func (w writer) do(at slot, giveUp <-chan struct{}, write func() error) error {
	if w.busy[at] || !w.slots.take(w.node, at) {
		return errPending
	}
	result, gone := make(chan error), make(chan struct{})
	defer close(gone)
	go func() {
		err := write()
		w.slots.free(w.node, at)
		w.deliver(err, result, gone)
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(writePatience):
	case <-giveUp:
	}
	return errPending
}

// deliver hands a write's result to the look, or reports it as late once that is gone.
func (w writer) deliver(err error, result chan<- error, gone <-chan struct{}) {
	select {
	case result <- err:
	case <-gone:
		w.late(err)
	}
}

// gravest returns the first real error, and errPending only if there is no other.
func gravest(errs ...error) (pending error) {
	for _, err := range errs {
		if errors.Is(err, errPending) {
			pending = err
		} else if err != nil {
			return err
		}
	}
	return pending
}

// withWriteTimeout gives one write all the time that an apiserver would.
func withWriteTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, kube.WriteTimeout)
}
