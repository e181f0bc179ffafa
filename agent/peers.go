package agent

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/codec"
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

func (n *node) updateMembers() {
	listed := n.peers.mesh.Members()
	members := make([]core.Member, len(listed))
	for i, m := range listed {
		members[i] = core.Member{Node: core.NodeName(m.Name), Zone: m.Zone}
		n.peers.learn(members[i].Node, m.Addr)
	}
	n.peers.forgetAllBut(members, n.contacts.Peers)
	n.core.SetMembers(members)
}

var errImpostor = errors.New("the message names another sender than its envelope")

func (n *node) receive(m gossip.Message) {
	from := core.NodeName(m.From)
	message, err := codec.DecodeMessage(m.Payload)
	switch {
	case err != nil:
	case message.Heartbeat != nil && message.Heartbeat.Node == from:
		n.peers.learn(from, m.Addr)
		reply := n.core.Heartbeat(clock.Now(), *message.Heartbeat)
		n.transmit(m.Addr, codec.Message{Reply: &reply})
		return
	case message.Reply != nil && message.Reply.Node == from:
		n.core.Reply(clock.Now(), *message.Reply)
		return
	default:
		err = errImpostor
	}
	n.metrics.rejected.Count(telemetry.InputMessage, err)
	n.log.Debug("Ignored a message", "from", m.From, "error", err)
}

func (n *node) transmit(to netip.AddrPort, message codec.Message) {
	if n.peers.mesh == nil || !to.IsValid() {
		return
	}
	// To the protocol, a message that cannot be sent is one more that was lost.
	if err := n.peers.mesh.Send(to, codec.EncodeMessage(message)); err != nil {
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
