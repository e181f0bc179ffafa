// Package survivor moves a node's clients off pods that were released elsewhere.
//
// A connection to a Service is pinned to its pod by a conntrack flow, which
// kube-proxy never deletes for TCP. Without its flow, the connection's next
// packet goes to a living pod, which resets it.
package survivor

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// The flows to a pod are deleted when it is released, again when it has left the
// API, and then at doubling intervals: until kube-proxy has caught up, a client's
// next packet pins it to the old pod anew. After lastPass the address may
// belong to another pod, and is left alone.
const (
	firstPause = 250 * time.Millisecond
	lastPass   = 16 * time.Second
)

// Sweeper deletes this node's flows to released pods.
type Sweeper struct {
	deleteFlows func([]netip.Addr) (int, error)
	log         *slog.Logger
	wake        chan struct{}

	mu sync.Mutex
	// known says, of the pods that each revoked Lease lists, whether they are deleted.
	known map[core.NodeName]map[core.PodUID]bool
	due   map[netip.Addr]schedule
}

type schedule struct{ start, next time.Time }

// New returns a sweeper that deletes flows with the given function.
func New(deleteFlows func([]netip.Addr) (int, error), log *slog.Logger) *Sweeper {
	return &Sweeper{
		deleteFlows: deleteFlows, log: log, wake: make(chan struct{}, 1),
		known: map[core.NodeName]map[core.PodUID]bool{}, due: map[netip.Addr]schedule{},
	}
}

// Released takes in the list of a revoked Lease. With stale set, the pods that it
// shows as deleted are old news, and their addresses are not touched.
func (s *Sweeper) Released(node core.NodeName, pods []core.ReleasedPod, stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, before := time.Now(), s.known[node]
	s.known[node] = make(map[core.PodUID]bool, len(pods))
	for _, pod := range pods {
		s.known[node][pod.UID] = pod.Deleted
		if deleted, known := before[pod.UID]; known && deleted == pod.Deleted || stale && pod.Deleted {
			continue
		}
		for _, addr := range pod.Addresses {
			s.due[addr] = schedule{start: now, next: now}
		}
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Forget drops a Lease that is no longer revoked. Passes that are due still run.
func (s *Sweeper) Forget(node core.NodeName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.known, node)
}

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	for {
		addrs, next := s.take(time.Now())
		if len(addrs) > 0 {
			switch n, err := s.deleteFlows(addrs); {
			case err != nil:
				s.log.Error("Cannot delete the flows to released pods", "addresses", addrs, "error", err)
			case n > 0:
				s.log.Info("Deleted flows to released pods", "addresses", addrs, "flows", n)
			}
		}
		var timer <-chan time.Time
		if !next.IsZero() {
			timer = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-timer:
		}
	}
}

// take returns the addresses whose pass is due, and the time of the next pass.
func (s *Sweeper) take(now time.Time) (addrs []netip.Addr, next time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for addr, plan := range s.due {
		if !plan.next.After(now) {
			addrs = append(addrs, addr)
			age := now.Sub(plan.start)
			if age >= lastPass {
				delete(s.due, addr)
				continue
			}
			plan.next = plan.start.Add(min(max(2*age, firstPause), lastPass))
			s.due[addr] = plan
		}
		if next.IsZero() || plan.next.Before(next) {
			next = plan.next
		}
	}
	return addrs, next
}
