package keyring

import (
	"bytes"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/gossip"
)

const boot = core.Instant(time.Hour)

var (
	here = netip.MustParseAddrPort("10.0.0.1:7958")
	// plain is a heartbeat with neither key nor tag.
	plain = codec.EncodeMessage(codec.Message{Heartbeat: &core.Heartbeat{Node: "a", Suspect: time.Second}})
)

func ring(t testing.TB, name core.NodeName, stored codec.Keyring) *Ring {
	t.Helper()
	r, err := New(name, stored)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// show lets the ring read a Lease.
func show(t testing.TB, r *Ring, name core.NodeName, record *core.Record) {
	t.Helper()
	now := boot
	if p := r.peers[name]; p != nil {
		now = max(now, p.lookup.sentAt).Add(slowPause)
	}
	if !r.StartRead(now, name) {
		t.Fatalf("%s sees no reason to read the Lease of %s", r.self, name)
	}
	r.Read(name, record)
}

func leaseOf(r *Ring) *core.Record { return &core.Record{Self: core.Self{PublicKey: r.Public()}} }

// acquainted returns a, b and c, which have read each other's Leases.
func acquainted(t testing.TB) (a, b, c *Ring) {
	t.Helper()
	a, b, c = ring(t, "a", Generate()), ring(t, "b", Generate()), ring(t, "c", Generate())
	for _, r := range []*Ring{a, b, c} {
		for _, other := range []*Ring{a, b, c} {
			if r != other {
				r.Seal(boot, here, other.self, plain)
				show(t, r, other.self, leaseOf(other))
			}
		}
	}
	return a, b, c
}

func hears(to, from *Ring) bool {
	return to.Open(boot, from.self, here, from.Seal(boot, here, to.self, plain))
}

func TestOnlyANodeSpeaksInItsName(t *testing.T) {
	a, b, c := acquainted(t)
	genuine := a.Seal(boot, here, "b", plain)
	if !b.Open(boot, "a", here, genuine) {
		t.Fatal("a genuine message was refused")
	}
	thief := ring(t, "a", c.Stored())
	for name, accepted := range map[string]bool{
		"with no key":               b.Open(boot, "a", here, plain),
		"with the key and no tag":   b.Open(boot, "a", here, a.Introduce(plain)),
		"with another node's key":   hears(b, thief),
		"meant for another node":    b.Open(boot, "a", here, a.Seal(boot, here, "c", plain)),
		"sent back":                 a.Open(boot, "b", here, genuine),
		"from another address":      b.Open(boot, "a", netip.MustParseAddrPort("10.0.0.9:7958"), genuine),
		"from a name with no Lease": b.Open(boot, "ghost", here, plain),
	} {
		if accepted {
			t.Errorf("accepted a message %s", name)
		}
	}
	for i := range genuine {
		altered := bytes.Clone(genuine)
		altered[i] ^= 1
		if b.Open(boot, "a", here, altered) || b.Open(boot, "a", here, genuine[:min(i, len(genuine)-2)]) {
			t.Errorf("accepted a message that was changed or cut at byte %d", i)
		}
	}
	show(t, b, "a", leaseOf(a))
	if !hears(b, a) {
		t.Error("forgeries have shut the node out")
	}
}

func TestPublishingAnothersKeyGainsNothing(t *testing.T) {
	a, b, _ := acquainted(t)
	b.Doubt("c")
	show(t, b, "c", leaseOf(a))
	if b.Open(boot, "c", here, a.Seal(boot, here, "b", plain)) {
		t.Error("a's message passed as c's")
	}
	b.Doubt("c")
	show(t, b, "c", &core.Record{Self: core.Self{PublicKey: core.PublicKey(strings.Repeat("A", keyLength))}})
	if b.Open(boot, "c", here, b.Seal(boot, here, "c", plain)) {
		t.Error("a key of low order authenticates")
	}
}

func TestUntaggedMessageIsNeverAccepted(t *testing.T) {
	keyless := &core.Record{Revision: 8, Renewed: 8}
	for name, prepare := range map[string]func(b *Ring) *Ring{
		"whose Lease has never shown a key": func(*Ring) *Ring {
			b := ring(t, "b", Generate())
			show(t, b, "a", keyless)
			return b
		},
		"whose Lease has lost its key": func(b *Ring) *Ring {
			b.Doubt("a")
			show(t, b, "a", keyless)
			return b
		},
		"that is stored with no key": func(b *Ring) *Ring {
			stored := b.Stored()
			stored.Peers["a"] = ""
			return ring(t, "b", stored)
		},
	} {
		a, b, _ := acquainted(t)
		b = prepare(b)
		if b.Open(boot, "a", here, plain) || b.Open(boot, "a", here, a.Introduce(plain)) {
			t.Errorf("accepted an untagged message from a peer %s", name)
		}
	}
}

func TestLeaseWithoutAKeyLeavesTheKnownOne(t *testing.T) {
	for name, lease := range map[string]*core.Record{"no answer": nil, "a record with no key": {Revision: 8, Renewed: 8}} {
		a, b, _ := acquainted(t)
		b.Doubt("a")
		show(t, b, "a", lease)
		if !hears(b, a) || !hears(a, b) {
			t.Errorf("after %s, the two do not hear each other", name)
		}
	}
}

// Release 0.2.0 stores a peer with an empty key until it has read that peer's Lease.
func TestPeerStoredWithNoKeyIsLearntFromTheLease(t *testing.T) {
	a, b, c := acquainted(t)
	stored := b.Stored()
	stored.Peers["a"] = ""
	b = ring(t, "b", stored)
	if !hears(b, c) || hears(b, a) {
		t.Error("the stored keys do not decide who is heard")
	}
	show(t, b, "a", leaseOf(a))
	if !hears(b, a) || !hears(a, b) || b.Stored().Peers["a"] != a.Public() {
		t.Error("the key in the Lease was not taken")
	}
}

func TestNewKeyIsLearntFromTheLease(t *testing.T) {
	old, b, _ := acquainted(t)
	a := ring(t, "a", Generate())
	if b.StartRead(boot.Add(time.Hour), "a") {
		t.Error("a Lease is read with no cause")
	}
	if b.Open(boot, "a", here, a.Introduce(plain)) {
		t.Error("a message brought a key in")
	}
	show(t, b, "a", leaseOf(a))
	show(t, a, "b", leaseOf(b))
	if !hears(b, a) || !hears(a, b) || hears(b, old) {
		t.Error("the new key has not replaced the old")
	}
}

func TestRestartNeedsNoAPI(t *testing.T) {
	a, b, _ := acquainted(t)
	path := filepath.Join(t.TempDir(), "keyring.json")
	if err := codec.SaveKeyring(path, b.Stored()); err != nil {
		t.Fatal(err)
	}
	stored, err := codec.LoadKeyring(path)
	if err != nil {
		t.Fatal(err)
	}
	if b = ring(t, "b", *stored); !hears(b, a) || !hears(a, b) || b.Open(boot, "a", here, plain) {
		t.Error("the stored ring is not the one that ran")
	}
}

func TestHeartbeatCountsOnce(t *testing.T) {
	_, b, _ := acquainted(t)
	for i, c := range []struct {
		epoch uint64
		sent  core.Instant
		want  bool
	}{{1, 10, true}, {1, 10, false}, {1, 9, false}, {2, 5, true}, {1, 10, false}, {7, 99, true}, {2, 6, true}} {
		if got := b.Fresh("a", core.Echo{Epoch: c.epoch, Sent: c.sent}); got != c.want {
			t.Errorf("heartbeat %d is fresh: %t", i, got)
		}
	}
}

func TestFloodCostsFewReadsAndNoJuror(t *testing.T) {
	a, b, _ := acquainted(t)
	reads := map[bool]int{}
	now := boot
	for i := range 200_000 {
		now = now.Add(time.Millisecond)
		for _, name := range []core.NodeName{"a", core.NodeName(fmt.Sprint("ghost-", i))} {
			if b.Open(now, name, here, plain); b.StartRead(now, name) {
				reads[name == "a"]++
				b.Read(name, nil)
			}
		}
	}
	if reads[true] < 190 || reads[true] > 210 || reads[false] > 2100 || len(b.peers) > maxPeers {
		t.Errorf("200 s of forgeries: %d reads for a juror, %d for strangers, %d peers kept", reads[true], reads[false], len(b.peers))
	}
	if !hears(b, a) {
		t.Error("the juror was forgotten")
	}
}

func TestLongestSealedMessageFitsAndDecodes(t *testing.T) {
	a, _, _ := acquainted(t)
	id, most := strings.Repeat("x", 128), core.Revision(1<<53-1)
	beat := core.Heartbeat{
		Node: core.NodeName(strings.Repeat("n", 253)), Echo: core.Echo{Epoch: 1<<64 - 1, Sent: 3e18}, Fence: core.Reason(id),
		Committed: core.Stamp{Lease: core.LeaseUID(id), Revision: most}, Named: true, Armed: true, Trouble: 255, Suspect: time.Hour,
	}
	sealed := a.Seal(boot, here, "b", codec.EncodeMessage(codec.Message{Heartbeat: &beat}))
	if got, err := codec.DecodeMessage(sealed); err != nil || *got.Heartbeat != beat || len(sealed) > gossip.MaxPayload {
		t.Errorf("%d bytes decode as %+v, %v", len(sealed), got.Heartbeat, err)
	}
}

func BenchmarkSealAndOpen(b *testing.B) {
	from, to, _ := acquainted(b)
	for b.Loop() {
		if !hears(to, from) {
			b.Fatal("refused")
		}
	}
}
