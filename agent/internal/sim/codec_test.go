package sim

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
)

// TestCodecAcceptsTheCore guards against a parser that is stricter than the core:
// a rare but honest record that it refused would count as lost.
func TestCodecAcceptsTheCore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	for seed := range *runs / 40 {
		check := func(what any, err error) {
			if err != nil {
				t.Fatalf("seed %d: %v\n%+v", seed, err, what)
			}
		}
		exchanges, saved := 0, false
		_, _ = Play(Generate(seed), Options{Seed: seed, Audit: &Audit{
			Lease: func(l core.Lease) {
				_, err := codec.DecodeLease(codec.EncodeLease(l, time.Time{}))
				check(l, err)
			},
			Exchange: func(h core.Heartbeat, r core.Reply) {
				if exchanges++; exchanges%31 == 0 {
					_, err := codec.DecodeMessage(codec.EncodeMessage(codec.Message{Heartbeat: &h}))
					check(h, err)
					_, err = codec.DecodeMessage(codec.EncodeMessage(codec.Message{Reply: &r}))
					check(r, err)
				}
			},
			// A save costs an fsync, so each run tries one: the first of a fenced node.
			Stored: func(s core.Stored) {
				if !saved && s.Fence != "" {
					saved = true
					check(s, codec.SaveState(path, s))
					_, err := codec.LoadState(path)
					check(s, err)
				}
			},
		}})
	}
}
