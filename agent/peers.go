package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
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
	*process
	settings *settings
	contacts *contacts
	leases   *leases
	keys     *keys
	// keyErr is why the gossip keys could not be read.
	keyErr error

	// mesh is nil while there is none, and config is what it was started with.
	mesh   *gossip.Mesh
	config gossip.Config
	// counted is how much of the mesh's statistics the metrics have.
	counted gossip.Stats
	// addresses says where each agent was last known to listen.
	addresses map[core.NodeName]netip.AddrPort
}

func newPeers(s *settings, c *contacts, l *leases) (p *peers, err error) {
	p = &peers{process: l.process, settings: s, contacts: c, leases: l, addresses: map[core.NodeName]netip.AddrPort{}}
	maps.Copy(p.addresses, c.Peers)
	p.keys, err = loadKeys(l, p.learn)
	return p, err
}

func (p *peers) messages() <-chan gossip.Message {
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

// members leaves out names and zones that no Node can have. They would make
// this node's own Lease and files unreadable.
func (p *peers) members() []core.Member {
	listed := p.mesh.Members()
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
		p.hint(member.Node, m.Addr)
	}
	p.forgetAllBut(members, p.contacts.Peers)
	return members
}

var errImpostor = errors.New("the message names another sender than its envelope")

// receive lets nothing reach the core or the address book before it is authenticated.
func (p *peers) receive(ctx context.Context, c *core.Agent, m gossip.Message) {
	from, now := core.NodeName(m.From), clock.Now()
	message, err := codec.DecodeMessage(m.Payload)
	beat, reply := message.Heartbeat, message.Reply
	ownBeat, ownReply := beat != nil && beat.Node == from, reply != nil && reply.Node == from
	if err == nil && !ownBeat && !ownReply {
		err = errImpostor
	}
	if err != nil {
		p.metrics.rejected.Count(telemetry.InputMessage, err)
		p.log.Debug("Ignored a message", "from", m.From, "error", err)
		return
	}
	switch authentic := p.keys.Open(now, from, m.Addr, m.Payload); {
	case reply != nil && reply.Echo == core.Echo{}:
		// An introduction. Open has noted its key.
	case !authentic:
		p.metrics.rejected.Add(telemetry.InputMessage, "unauthenticated", 1)
		if beat != nil {
			p.introduce(m.Addr)
		}
	case reply != nil:
		c.Reply(now, *reply)
	case !p.keys.Fresh(from, beat.Echo):
		p.metrics.rejected.Add(telemetry.InputMessage, "replayed", 1)
	default:
		p.learn(from, m.Addr)
		p.transmit(ctx, from, m.Addr, codec.Message{Reply: new(c.Heartbeat(now, *beat))})
	}
	p.keys.lookUp(ctx, p.settings.Timing.Grace, from)
}

// send sends one round of heartbeats. Each round is also the time to retry a mesh
// that could not start, and to store whom a restarted agent must reach.
func (p *peers) send(ctx context.Context, c *core.Agent, beats []core.Outgoing) {
	if beats == nil {
		return
	}
	if p.mesh == nil {
		p.connect(c)
	}
	asked := make(map[core.NodeName]netip.AddrPort, len(beats))
	for _, beat := range beats {
		if addr, known := p.addresses[beat.To]; known {
			asked[beat.To] = addr
			p.transmit(ctx, beat.To, addr, codec.Message{Heartbeat: &beat.Heartbeat})
		}
	}
	p.contacts.Peers, p.contacts.APIServers = asked, p.client.Servers()
	p.contacts.save(ctx)
	p.keys.save(ctx)
	p.countGossip()
}

// introduce shows this node's key to a sender that may have an old one, or none, in
// a reply that answers no heartbeat.
func (p *peers) introduce(to netip.AddrPort) {
	empty := codec.Message{Reply: &core.Reply{Node: p.name()}}
	p.emit(to, p.keys.Introduce(codec.EncodeMessage(empty)))
}

func (p *peers) transmit(ctx context.Context, to core.NodeName, addr netip.AddrPort, message codec.Message) {
	now := clock.Now()
	// The receiver sees the address as the mesh sends it.
	own := p.config.Addr
	own = netip.AddrPortFrom(own.Addr().Unmap(), own.Port())
	p.emit(addr, p.keys.Seal(now, own, to, codec.EncodeMessage(message)))
	p.keys.lookUp(ctx, p.settings.Timing.Grace, to)
}

func (p *peers) emit(to netip.AddrPort, payload []byte) {
	if p.mesh == nil || !to.IsValid() {
		return
	}
	// To the protocol, a message that cannot be sent is one more that was lost.
	if err := p.mesh.Send(to, payload); err != nil {
		p.log.Debug("Cannot send", "to", to, "error", err)
	}
}

// countGossip brings the metrics up to date with what the mesh has turned away.
func (p *peers) countGossip() {
	if p.mesh == nil {
		return
	}
	was, is := p.counted, p.mesh.Stats()
	p.counted = is
	add := func(cause string, was, is uint64) { p.metrics.rejected.Add(telemetry.InputMessage, cause, is-was) }
	add("malformed", was.Malformed, is.Malformed)
	add("oversized", was.Oversized, is.Oversized)
	add("newer", was.Newer, is.Newer)
	add("undecryptable", was.Undecryptable, is.Undecryptable)
}
