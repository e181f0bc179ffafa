package kube

import (
	"context"
	"net/netip"
	"testing"
	"time"
)

func TestSilenceIsThatOfEveryServer(t *testing.T) {
	t.Parallel()
	addr, drop := relay(t, answers(t, 200, 0))
	ctx, c := connect(t, addr, addr)
	ctx = context.WithoutCancel(ctx)
	get := func() {
		if _, err := c.Nodes().Get(ctx, "n"); err != nil {
			t.Fatal(err)
		}
	}
	get()
	if time.Sleep(pingAfter + pingPatience + 200*time.Millisecond); c.Silence() != 0 {
		t.Errorf("a server that answers pings has been silent for %v", c.Silence())
	}
	drop()
	if time.Sleep(pingAfter + pingPatience); c.Silence() < pingPatience {
		t.Errorf("a dead link has been silent for %v", c.Silence())
	}
	if get(); c.Silence() != 0 {
		t.Errorf("a new link has answered, and the silence is %v", c.Silence())
	}
}

func TestPinnedRequestTurnsToNoOtherServer(t *testing.T) {
	t.Parallel()
	// The configured server is known first, and both have one address.
	ctx, c := connect(t, answers(t, 200, 0), answers(t, 503, 0))
	if _, found := c.Only(ctx, netip.MustParseAddr("127.0.0.2")); found {
		t.Error("it has found a server where there is none")
	}
	pinned, found := c.Only(ctx, netip.MustParseAddr("127.0.0.1"))
	if _, err := c.Nodes().Get(pinned, "n"); !found || Classify(err) != Failed {
		t.Errorf("found %t, and the failing server gave %v", found, err)
	}
	if _, err := c.Nodes().Get(ctx, "n"); err != nil {
		t.Error(err)
	}
}
