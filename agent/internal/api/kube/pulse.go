package kube

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// pingPatience is the time for a missed ping, and for a new link to another apiserver.
const pingPatience = pingGrace + 500*time.Millisecond

// pulse is when any apiserver was last heard.
type pulse struct {
	heard atomic.Int64
	// pinged means that the last answer came over HTTP/2. Other links are quiet when they are well.
	pinged atomic.Bool
}

func (p *pulse) beat() { p.heard.Store(int64(boottime.Now())) }

// Silence returns for how long no apiserver has answered a ping, a new link or anything else, or
// zero if that is too short to mean anything. It is for a client that always has a watch open.
func (c *Client) Silence() time.Duration {
	p := &c.pool.pulse
	silence := boottime.Now() - time.Duration(p.heard.Load()) - pingAfter
	if !p.pinged.Load() || silence < pingPatience {
		return 0
	}
	return silence
}

type pinKey struct{}

// Only returns a context whose requests go to the apiserver at that address and no other, if one is known there.
func (c *Client) Only(ctx context.Context, host netip.Addr) (pinned context.Context, found bool) {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	for _, s := range c.pool.servers {
		if at, err := netip.ParseAddrPort(s.addr); err == nil && at.Addr() == host && !c.pool.expired(s) {
			return context.WithValue(ctx, pinKey{}, s), true
		}
	}
	return ctx, false
}
