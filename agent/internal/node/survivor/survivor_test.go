package survivor

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/picket-dev/picket/agent/internal/core"
)

var addr = netip.MustParseAddr("10.244.1.7")

func listed(deleted bool) []core.ReleasedPod {
	return []core.ReleasedPod{{UID: "pod", Addresses: []netip.Addr{addr}, Deleted: deleted}, {UID: "host-network", Deleted: deleted}}
}

// passes plays the story in virtual time, and returns the milliseconds at which flows were deleted.
// Only the first pass may reset answered connections, and none if the news is late.
func passes(t *testing.T, late bool, flows int, story func(*Sweeper)) (times []int64) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		pass := func(first bool) Pass {
			return func(addrs []netip.Addr) (int, error) {
				if !slices.Equal(addrs, []netip.Addr{addr}) {
					t.Errorf("deleted the flows of %v", addrs)
				}
				if first != (len(times) == 0 && !late) {
					t.Errorf("pass %d resets answered connections: %v", len(times)+1, first)
				}
				times = append(times, time.Since(start).Milliseconds())
				return flows, nil
			}
		}
		s := New(pass(true), pass(false), slog.New(slog.DiscardHandler))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			time.Sleep(time.Nanosecond) // The story's first steps come before any pass.
			s.Run(ctx)
		}()
		story(s)
		time.Sleep(time.Hour)
	})
	return times
}

func TestPasses(t *testing.T) {
	round := []int64{0, 250, 500, 750, 1000, 1250, 1562, 1953, 2441, 3051, 3814, 4768, 5960, 7450, 9313, 11641, 14551, 16000}
	twice := slices.Clone(round)
	for _, at := range round {
		twice = append(twice, 60_000+at)
	}
	for name, c := range map[string]struct {
		story func(*Sweeper)
		want  []int64
	}{
		"a release is swept until kube-proxy must have caught up": {
			func(s *Sweeper) { s.Released("a", listed(false), false) }, round,
		},
		"a late deletion starts the passes again": {
			func(s *Sweeper) {
				s.Released("a", listed(false), false)
				time.Sleep(time.Minute)
				s.Released("a", listed(true), false)
			}, twice,
		},
		"a deletion that overtakes the first pass does not replace it": {
			func(s *Sweeper) {
				s.Released("a", listed(false), false)
				s.Released("a", listed(true), false)
			}, round,
		},
		"a renewal of the revoked Lease does not": {
			func(s *Sweeper) {
				s.Released("a", listed(false), false)
				time.Sleep(time.Minute)
				s.Released("a", listed(false), false)
			}, round,
		},
		"a node that is back at once is still swept": {
			func(s *Sweeper) {
				s.Released("a", listed(false), false)
				s.Forget("a")
			}, round,
		},
		"the address of a pod that went long ago is left alone": {
			func(s *Sweeper) { s.Released("a", listed(true), true) }, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, passes(t, false, 1, c.story)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestNodeWithoutClientsWalksItsTableSeldom(t *testing.T) {
	got := passes(t, false, 0, func(s *Sweeper) {
		s.Released("a", listed(false), false)
		time.Sleep(100 * time.Millisecond)
		s.Released("a", listed(true), false)
	})
	if diff := cmp.Diff([]int64{0, 2000, 4000, 6000, 8000, 10000, 12475, 15568, 16100}, got); diff != "" {
		t.Error(diff)
	}
}

func TestPodFirstSeenDeletedGetsNoFirstPass(t *testing.T) {
	if len(passes(t, true, 1, func(s *Sweeper) { s.Released("a", listed(true), false) })) == 0 {
		t.Error("its unanswered flows were not deleted")
	}
}
