package agent

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
	"github.com/picket-dev/picket/gossip"
)

// peers is the agent's end of the gossip network.
type peers struct {
	// mesh is nil while there is none, and config is what it was started with.
	mesh   *gossip.Mesh
	config gossip.Config
	// counted is how much of the mesh's statistics the metrics have.
	counted gossip.Stats
	// addresses says where each agent was last known to listen.
	addresses map[core.NodeName]netip.AddrPort
	keys      keys
	// saved is the contacts file as last written, and saving is set meanwhile.
	saved  codec.Contacts
	saving bool
}

func (p *peers) inbox() <-chan gossip.Message {
	if p.mesh == nil {
		return nil
	}
	return p.mesh.Inbox()
}

func (p *peers) changed() <-chan struct{} {
	if p.mesh == nil {
		return nil
	}
	return p.mesh.Changed()
}

func (p *peers) close() error {
	mesh := p.mesh
	if mesh == nil {
		return nil
	}
	p.mesh, p.counted = nil, gossip.Stats{}
	return mesh.Close()
}

func (p *peers) learn(name core.NodeName, addr netip.AddrPort) {
	if addr.IsValid() {
		p.addresses[name] = addr
	}
}

// forgetAllBut keeps the address book from growing with every node there ever was.
func (p *peers) forgetAllBut(members []core.Member, kept map[core.NodeName]netip.AddrPort) {
	for name := range p.addresses {
		_, member := slices.BinarySearchFunc(members, name, func(m core.Member, name core.NodeName) int { return cmp.Compare(m.Node, name) })
		if _, asked := kept[name]; !member && !asked {
			delete(p.addresses, name)
		}
	}
}

// hint takes in an address from the member list, where any holder of the gossip key
// can write. For a peer with a key of its own, that is only a cue to read its Lease.
func (p *peers) hint(name core.NodeName, addr netip.AddrPort) {
	known, found := p.addresses[name]
	if known == addr {
		return
	}
	p.keys.Doubt(name)
	if !found || !p.keys.Keyed(name) {
		p.learn(name, addr)
	}
}

// updateMembers leaves out names and zones that no Node can have. They would make
// this node's own Lease and files unreadable.
func (n *node) updateMembers() {
	listed := n.peers.mesh.Members()
	members := make([]core.Member, 0, len(listed))
	for _, m := range listed {
		if !codec.IsName(m.Name) {
			continue
		}
		member := core.Member{Node: core.NodeName(m.Name)}
		if codec.IsName(m.Zone) {
			member.Zone = m.Zone
		}
		members = append(members, member)
		n.peers.hint(member.Node, m.Addr)
	}
	n.peers.forgetAllBut(members, n.contacts.Peers)
	n.core.SetMembers(members)
}

var errImpostor = errors.New("the message names another sender than its envelope")

// receive lets nothing reach the core or the address book before it is authenticated.
func (n *node) receive(ctx context.Context, m gossip.Message) {
	from, now := core.NodeName(m.From), clock.Now()
	message, err := codec.DecodeMessage(m.Payload)
	beat, reply := message.Heartbeat, message.Reply
	if err == nil && (beat == nil || beat.Node != from) && (reply == nil || reply.Node != from) {
		err = errImpostor
	}
	if err != nil {
		n.metrics.rejected.Count(telemetry.InputMessage, err)
		n.log.Debug("Ignored a message", "from", m.From, "error", err)
		return
	}
	switch authentic := n.peers.keys.Open(now, from, m.Addr, m.Payload); {
	case reply != nil && reply.Echo == core.Echo{}:
		// An introduction. Open has noted its key.
	case !authentic:
		n.metrics.rejected.Add(telemetry.InputMessage, "unauthenticated", 1)
		if beat != nil {
			n.introduce(m.Addr)
		}
	case reply != nil:
		n.core.Reply(now, *reply)
	case !n.peers.keys.Fresh(from, beat.Echo):
		n.metrics.rejected.Add(telemetry.InputMessage, "replayed", 1)
	default:
		n.peers.learn(from, m.Addr)
		n.transmit(ctx, from, m.Addr, codec.Message{Reply: new(n.core.Heartbeat(now, *beat))})
	}
	n.lookUp(ctx, now, from)
}

// introduce shows this node's key to a sender that may have an old one, or none, in
// a reply that answers no heartbeat.
func (n *node) introduce(to netip.AddrPort) {
	empty := codec.Message{Reply: &core.Reply{Node: core.NodeName(n.opts.Node)}}
	n.emit(to, n.peers.keys.Introduce(codec.EncodeMessage(empty)))
}

func (n *node) transmit(ctx context.Context, to core.NodeName, addr netip.AddrPort, message codec.Message) {
	now := clock.Now()
	// The receiver sees the address as the mesh sends it.
	own := n.peers.config.Addr
	own = netip.AddrPortFrom(own.Addr().Unmap(), own.Port())
	n.emit(addr, n.peers.keys.Seal(now, own, to, codec.EncodeMessage(message)))
	n.lookUp(ctx, now, to)
}

func (n *node) emit(to netip.AddrPort, payload []byte) {
	if n.peers.mesh == nil || !to.IsValid() {
		return
	}
	// To the protocol, a message that cannot be sent is one more that was lost.
	if err := n.peers.mesh.Send(to, payload); err != nil {
		n.log.Debug("Cannot send", "to", to, "error", err)
	}
}

// countGossip brings the metrics up to date with what the mesh has turned away.
func (n *node) countGossip() {
	if n.peers.mesh == nil {
		return
	}
	was, is := n.peers.counted, n.peers.mesh.Stats()
	n.peers.counted = is
	add := func(cause string, was, is uint64) { n.metrics.rejected.Add(telemetry.InputMessage, cause, is-was) }
	add("malformed", was.Malformed, is.Malformed)
	add("oversized", was.Oversized, is.Oversized)
	add("replayed", was.Replayed, is.Replayed)
	add("newer", was.Newer, is.Newer)
	add("undecryptable", was.Undecryptable, is.Undecryptable)
}
