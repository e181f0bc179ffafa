// Package survivor moves a node's clients off pods that were released elsewhere.
//
// A connection to a Service is pinned to its pod by a conntrack flow, which
// kube-proxy never deletes for TCP. A client that waits for an answer sends no
// packet that could draw a reset, so its socket is reset along with the flow.
package survivor

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// The flows to a pod are deleted when it is released, again when it has left the
// API, and then at intervals of a quarter of the time since: until kube-proxy has
// caught up, a client that dials again is pinned to the old pod anew, and would
// wait out a timeout. Each pass walks the whole table, on every node, while the new pod
// starts, which is what firstPause allows for. A node on which no pass has found a flow has no
// client that would dial again, and takes quietPause. After lastPass the address is left alone.
const (
	firstPause = 250 * time.Millisecond
	quietPause = 2 * time.Second
	lastPass   = 16 * time.Second
)

// Pass disconnects clients from the addresses, and returns the number of flows.
type Pass func([]netip.Addr) (int, error)

// Sweeper deletes this node's flows to released pods.
type Sweeper struct {
	first, again Pass
	log          *slog.Logger
	wake         chan struct{}

	mu sync.Mutex
	// known says, of the pods that each revoked Lease lists, whether they are deleted.
	known map[core.NodeName]map[core.PodUID]bool
	due   map[netip.Addr]schedule
}

type schedule struct {
	start, next time.Time
	// swept means that no first pass is due.
	swept bool
	// last is when the latest pass began, and called means that one has found a flow.
	last   time.Time
	called bool
}

// New returns a sweeper that gives each pod's addresses to first once, and from
// then on to again. By then they may belong to another pod, whose connections
// again must leave open.
func New(first, again Pass, log *slog.Logger) *Sweeper {
	return &Sweeper{
		first: first, again: again, log: log, wake: make(chan struct{}, 1),
		known: map[core.NodeName]map[core.PodUID]bool{}, due: map[netip.Addr]schedule{},
	}
}

// Released takes in the list of a revoked Lease. A pod that is deleted already when
// it is first seen may have gone long ago, since its node can renew the list for
// hours. It gets no first pass, and with stale set none at all.
func (s *Sweeper) Released(node core.NodeName, pods []core.ReleasedPod, stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, before := time.Now(), s.known[node]
	s.known[node] = make(map[core.PodUID]bool, len(pods))
	for _, pod := range pods {
		s.known[node][pod.UID] = pod.Deleted
		deleted, known := before[pod.UID]
		unchanged, longGone := known && deleted == pod.Deleted, stale && pod.Deleted
		if unchanged || longGone {
			continue
		}
		for _, addr := range pod.Addresses {
			plan, pending := s.due[addr]
			swept := pod.Deleted
			if known {
				swept = !pending || plan.swept
			}
			next := now
			if pending && plan.swept && swept && !plan.called {
				next = plan.next
			}
			s.due[addr] = schedule{start: now, next: next, swept: swept, called: plan.called}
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
		began := time.Now()
		fresh, swept := s.take(began)
		s.plan(fresh, s.sweep(s.first, fresh))
		s.plan(swept, s.sweep(s.again, swept))
		// Walking a large table takes long, and gets half of a processor at most.
		if !clock.Sleep(ctx, time.Since(began)) {
			return
		}
		var timer <-chan time.Time
		if next := s.next(); !next.IsZero() {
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

// sweep reports whether there were flows, or may have been.
func (s *Sweeper) sweep(pass Pass, addrs []netip.Addr) (found bool) {
	if len(addrs) == 0 {
		return false
	}
	n, err := pass(addrs)
	switch {
	case err != nil:
		s.log.Error("Cannot disconnect clients from released pods", "addresses", addrs, "flows", n, "error", err)
	case n > 0:
		s.log.Info("Deleted flows to released pods", "addresses", addrs, "flows", n)
	}
	return n > 0 || err != nil
}

// take returns the addresses whose pass is due.
func (s *Sweeper) take(now time.Time) (fresh, swept []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for addr, plan := range s.due {
		if plan.next.After(now) {
			continue
		}
		if plan.swept {
			swept = append(swept, addr)
		} else {
			fresh = append(fresh, addr)
		}
		plan.last, plan.swept = now, true
		s.due[addr] = plan
	}
	return fresh, swept
}

// plan sets the next pass for addresses that have just had one, unless there has been news of them meanwhile.
func (s *Sweeper) plan(addrs []netip.Addr, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, addr := range addrs {
		plan, pause := s.due[addr], quietPause
		if plan.called = plan.called || found; plan.called {
			pause = firstPause
		}
		age := plan.last.Sub(plan.start)
		switch {
		case plan.last.IsZero():
		case age >= lastPass:
			delete(s.due, addr)
			continue
		default:
			plan.next = plan.start.Add(min(age+max(age/4, pause), lastPass))
		}
		s.due[addr] = plan
	}
}

// next returns the time of the next pass, or zero.
func (s *Sweeper) next() (next time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, plan := range s.due {
		if next.IsZero() || plan.next.Before(next) {
			next = plan.next
		}
	}
	return next
}
