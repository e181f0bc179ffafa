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

// passes plays the story in virtual time, and returns the seconds at which flows were deleted.
func passes(t *testing.T, story func(*Sweeper)) (seconds []float64) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := New(func(addrs []netip.Addr) (int, error) {
			if !slices.Equal(addrs, []netip.Addr{addr}) {
				t.Errorf("deleted the flows of %v", addrs)
			}
			seconds = append(seconds, time.Since(start).Seconds())
			return 0, nil
		}, slog.New(slog.DiscardHandler))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go s.Run(ctx)
		story(s)
		time.Sleep(time.Hour)
	})
	return seconds
}

func TestPasses(t *testing.T) {
	round := []float64{0, 0.25, 0.5, 1, 2, 4, 8, 16}
	for name, c := range map[string]struct {
		story func(*Sweeper)
		want  []float64
	}{
		"a release is swept until kube-proxy must have caught up": {
			func(s *Sweeper) { s.Released("a", listed(false), false) }, round,
		},
		"a late deletion starts the passes again": {
			func(s *Sweeper) {
				s.Released("a", listed(false), false)
				time.Sleep(time.Minute)
				s.Released("a", listed(true), false)
			}, append(slices.Clone(round), 60, 60.25, 60.5, 61, 62, 64, 68, 76),
		},
		"a renewal of the revoked Lease does not": {
			func(s *Sweeper) {
				s.Released("a", listed(true), false)
				time.Sleep(time.Minute)
				s.Released("a", listed(true), false)
			}, round,
		},
		"a node that is back at once is still swept": {
			func(s *Sweeper) {
				s.Released("a", listed(true), false)
				s.Forget("a")
			}, round,
		},
		"the address of a pod that went long ago is left alone": {
			func(s *Sweeper) { s.Released("a", listed(true), true) }, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, passes(t, c.story)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
