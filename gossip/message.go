package gossip

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/hashicorp/memberlist"
)

// MaxPayload is the most that Send takes. With the longest name and a short label it still fits one
// Ethernet frame.
const MaxPayload = 1024

const inboxSize = 1024

// Message is a datagram from a holder of the key, who need not be a member.
type Message struct {
	From    string
	Addr    netip.AddrPort // where the sender listens
	Payload []byte
}

// Stats counts direct messages since Start.
type Stats struct {
	Received      uint64 // put in the inbox
	Malformed     uint64 // decrypted, but not an envelope
	Oversized     uint64 // over MaxPayload, sent or received
	Newer         uint64 // in a format that only a later release reads
	Undecryptable uint64 // any packet or stream under another key or label
}

// Send sends one encrypted datagram, whether or not either side knows the other as a member. It
// never blocks. The message may be lost, overtaken or repeated, so a receiver must judge replays itself.
func (m *Mesh) Send(to netip.AddrPort, payload []byte) error {
	if len(payload) > MaxPayload {
		m.count(&m.stats.Oversized)
		return fmt.Errorf("gossip: a payload of %d bytes is over the limit of %d", len(payload), MaxPayload)
	}
	if err := m.send(canonical(to), kindPayload, payload); err != nil {
		return fmt.Errorf("gossip: send to %v: %w", to, err)
	}
	return nil
}

// Inbox delivers messages. If it fills up, the oldest make way.
func (m *Mesh) Inbox() <-chan Message { return m.inbox }

// Stats returns the counters.
func (m *Mesh) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stats
}

func (m *Mesh) count(counter *uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*counter++
}

func (m *Mesh) send(to netip.AddrPort, k kind, payload []byte) error {
	if m.closed.Load() {
		return net.ErrClosed
	}
	if !reachable(to) {
		return errors.New("not an IP address and port")
	}
	e := envelope{kind: k, from: m.self.Name, addr: m.self.Addr, payload: payload}
	return m.list.SendToAddress(memberlist.Address{Addr: to.String()}, e.encode())
}

// receive runs on memberlist's packet handler, so it must neither block nor keep b.
func (m *Mesh) receive(b []byte) {
	e, err := decodeEnvelope(b)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, errNewer):
		m.stats.Newer++
	case err != nil:
		m.stats.Malformed++
	case len(e.payload) > MaxPayload:
		m.stats.Oversized++
	case e.kind == kindPayload:
		m.deliver(Message{From: e.from, Addr: e.addr, Payload: bytes.Clone(e.payload)})
		m.roster.heardOf(e.addr)
	default:
		e.payload = nil
		select {
		case m.knocks <- e:
		default: // the peer knocks again
		}
	}
}

func (m *Mesh) deliver(msg Message) {
	m.stats.Received++
	for {
		select {
		case m.inbox <- msg:
			return
		default:
		}
		select {
		case <-m.inbox:
		default:
		}
	}
}

// delegate keeps memberlist's callbacks out of Mesh's exported methods.
type delegate struct{ mesh *Mesh }

func (d delegate) NodeMeta(int) []byte           { return encodeMeta(d.mesh.self.Zone) }
func (d delegate) NotifyMsg(b []byte)            { d.mesh.receive(b) }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
