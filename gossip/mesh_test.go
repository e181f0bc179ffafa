package gossip

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
)

// cuttable is a real transport that sends nothing while cut is set.
type cuttable struct {
	memberlist.Transport
	cut *atomic.Bool
}

func (c cuttable) WriteTo(b []byte, addr string) (time.Time, error) {
	if c.cut.Load() {
		return time.Now(), nil
	}
	return c.Transport.WriteTo(b, addr)
}

func (c cuttable) DialTimeout(addr string, d time.Duration) (net.Conn, error) {
	if c.cut.Load() {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: context.DeadlineExceeded}
	}
	return c.Transport.DialTimeout(addr, d)
}

func node(t *testing.T, name string, key byte, cut *atomic.Bool, seeds ...netip.AddrPort) *Mesh {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = l.Close()
	var asked atomic.Bool // seeds come once, so healing has to rest on what the mesh remembers
	m, err := start(Config{
		Name: name, Zone: "zone-" + name, Addr: netip.MustParseAddrPort(l.Addr().String()), Label: "test",
		Keys: [][]byte{bytes.Repeat([]byte{key}, 32)},
		Seeds: func(context.Context) []netip.AddrPort {
			if asked.Swap(true) {
				return nil
			}
			return seeds
		},
	}, func(a netip.AddrPort) (memberlist.Transport, error) {
		s, err := listen(a)
		return cuttable{s, orNever(cut)}, err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func orNever(b *atomic.Bool) *atomic.Bool {
	if b == nil {
		return new(atomic.Bool)
	}
	return b
}

func members(t *testing.T, n int, within time.Duration, meshes ...*Mesh) {
	t.Helper()
	deadline := time.After(within)
	for _, m := range meshes {
		for len(m.Members()) != n {
			select {
			case <-m.Changed():
			case <-deadline:
				t.Fatalf("%s has %v, want %d members", m.self.Name, m.Members(), n)
			}
		}
	}
}

func TestJoinsAndHeals(t *testing.T) {
	t.Parallel()
	var cut atomic.Bool
	a, b := node(t, "a", 1, &cut), node(t, "b", 1, &cut)
	c := node(t, "c", 1, &cut, a.self.Addr, b.self.Addr)
	members(t, 2, 2*time.Second, a, b, c)
	if got := a.Members(); got[0] != b.self || got[1] != c.self {
		t.Fatalf("members = %v", got)
	}
	cut.Store(true)
	members(t, 0, 30*time.Second, a, b, c)
	cut.Store(false)
	members(t, 2, 5*time.Second, a, b, c)
}

func TestReturnsUnderNewAddress(t *testing.T) {
	t.Parallel()
	a := node(t, "a", 1, nil)
	old := node(t, "b", 1, nil, a.self.Addr)
	members(t, 1, 2*time.Second, a)
	_ = old.Close()
	b := node(t, "b", 1, nil, a.self.Addr)
	for deadline := time.After(15 * time.Second); a.roster.lacks(b.self.Addr); {
		select {
		case <-a.Changed():
		case <-deadline:
			t.Fatalf("members = %v, want %v", a.Members(), b.self)
		}
	}
}

func TestMessagesNeedKeyButNoMembership(t *testing.T) {
	a, b, stranger := node(t, "a", 1, nil), node(t, "b", 1, nil), node(t, "x", 2, nil)
	for _, m := range []*Mesh{stranger, a} {
		if err := m.Send(b.self.Addr, []byte("hello")); err != nil {
			t.Fatal(err)
		}
	}
	select {
	case got := <-b.Inbox():
		if got.From != "a" || got.Addr != a.self.Addr || string(got.Payload) != "hello" {
			t.Fatalf("got %+v", got)
		}
	case <-time.After(2 * time.Second):
		t.Fatal("nothing arrived")
	}
	for range 2 { // A repeat is the receiver's to judge.
		b.receive(envelope{from: "c", addr: a.self.Addr}.encode())
	}
	b.receive([]byte{wireVersion + 1})
	b.receive(nil)
	if got, want := b.Stats(), (Stats{Received: 3, Newer: 1, Malformed: 1, Undecryptable: 1}); got != want {
		t.Errorf("stats = %+v, want %+v", got, want)
	}
	if _, err := Start(Config{Name: "d", Addr: a.self.Addr, Keys: [][]byte{make([]byte, 16)}}); err == nil || !strings.Contains(err.Error(), "is taken") {
		t.Errorf("a taken port gave %v", err)
	}
}

func TestEnvelopeHasTheLayoutOfRelease020(t *testing.T) {
	const head, tail = "\x01\x00", "\x1f\x16" + "\x04\x0a\x00\x00\x01" + "\x01a" + "hello"
	e, err := decodeEnvelope([]byte(head + "session." + "sequence" + tail))
	if err != nil || e.kind != kindPayload || e.addr.String() != "10.0.0.1:7958" || e.from != "a" || string(e.payload) != "hello" {
		t.Fatalf("got %+v, %v", e, err)
	}
	if got := string(e.encode()); got != head+strings.Repeat("\x00", 16)+tail {
		t.Errorf("it is sent as %q", got)
	}
}

func FuzzWire(f *testing.F) {
	f.Add(envelope{from: "a", addr: netip.MustParseAddrPort("[::1]:1"), payload: []byte("x")}.encode())
	f.Add(encodeMeta("zone"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if e, err := decodeEnvelope(b); err == nil {
			want := bytes.Clone(b)
			if clear(want[2:envelopePort]); !bytes.Equal(e.encode(), want) {
				t.Errorf("envelope %x came back as %x", b, e.encode())
			}
		}
		if zone, err := decodeMeta(b); err == nil && !bytes.HasPrefix(b[1:], encodeMeta(zone)[1:]) {
			t.Errorf("meta %x gave zone %q", b, zone)
		}
	})
}
