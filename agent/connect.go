package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/gossip"
)

// seedLeases is how many Leases are read to find the mesh. Every agent reads the
// same ones, so islands meet there.
const seedLeases = 32

func (n *node) gossipAddress() netip.AddrPort {
	addr := cmp.Or(n.opts.Address, n.contacts.Address)
	if !addr.IsValid() {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, n.config.GossipPort)
}

// connect makes the mesh match the node's address, zone and keys. It needs no
// API if a previous agent has stored those.
func (n *node) connect() {
	n.core.SetSelf(n.self())
	p := &n.peers
	if p.addresses == nil {
		p.addresses = map[core.NodeName]netip.AddrPort{}
		maps.Copy(p.addresses, n.contacts.Peers)
	}
	want := gossip.Config{
		Name: n.opts.Node, Addr: n.gossipAddress(), Zone: n.contacts.Zone, Keys: n.contacts.Keys,
		Label: "picket", KeepRepeats: true, Logger: n.log, Seeds: n.seeds(slices.Collect(maps.Values(n.contacts.Peers))),
	}
	if p.mesh != nil && want.Addr == p.config.Addr && want.Zone == p.config.Zone && p.mesh.SetKeys(want.Keys) == nil {
		p.config.Keys = want.Keys
		return
	}

	err := p.close()
	switch {
	case err != nil:
	case len(want.Keys) == 0:
		err = cmp.Or(n.view.keyErr, errors.New("the gossip key has not been read yet"))
	case !want.Addr.IsValid():
		err = errors.New("the Node has no internal address: set --address")
	default:
		p.config = want
		p.mesh, err = gossip.Start(want)
	}
	if n.faults.set(core.ReasonGossipUnavailable, err) && err != nil {
		n.log.Warn("Cannot gossip yet", "error", err)
	}
}

func (n *node) seeds(saved []netip.AddrPort) func(context.Context) []netip.AddrPort {
	return func(ctx context.Context) []netip.AddrPort {
		seeds := slices.Clone(saved)
		// With no API the saved addresses have to do.
		leases, _ := n.leases().List(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel, Limit: seedLeases})
		for _, object := range leases {
			if lease, ok := n.decode(object); ok && lease.Address.IsValid() && !slices.Contains(seeds, lease.Address) {
				seeds = append(seeds, lease.Address)
			}
		}
		return seeds
	}
}

// send sends one round of heartbeats. Each round is also the time to retry a mesh
// that could not start, and to store whom a restarted agent must reach.
func (n *node) send(ctx context.Context, beats []core.Outgoing) {
	if beats == nil {
		return
	}
	if n.peers.mesh == nil {
		n.connect()
	}
	asked := make(map[core.NodeName]netip.AddrPort, len(beats))
	for _, beat := range beats {
		if addr, known := n.peers.addresses[beat.To]; known {
			asked[beat.To] = addr
			n.transmit(ctx, beat.To, addr, codec.Message{Heartbeat: &beat.Heartbeat})
		}
	}
	n.contacts.Peers, n.contacts.APIServers = asked, n.client.Servers()
	n.saveContacts(ctx)
	n.saveKeys(ctx)
	n.countGossip()
}

func (n *node) saveContacts(ctx context.Context) {
	p, contacts := &n.peers, n.contacts
	if p.saving || reflect.DeepEqual(contacts, p.saved) {
		return
	}
	p.saving = true
	go func() {
		err := codec.SaveContacts(n.statePath(contactsFile), contacts)
		if err != nil {
			n.log.Warn("Cannot store the addresses of peers", "error", err)
			clock.Sleep(ctx, checkTimeout)
		}
		n.tell(ctx, func(core.Instant) {
			if p.saving = false; err == nil {
				p.saved = contacts
			}
		})
	}()
}

// watchKeys follows the gossip keys. A list that is missing or bad changes
// nothing for an agent that has keys: uninstalling must not break gossip.
func (n *node) watchKeys(ctx context.Context) {
	use := func(source string, list []byte, err error) {
		var keys [][]byte
		if err == nil {
			keys, err = gossipkey.Parse(list)
		}
		n.tell(ctx, func(core.Instant) {
			if err != nil {
				err = fmt.Errorf("no gossip key in %s: %w", source, err)
				if n.peers.mesh != nil && n.view.keyErr == nil {
					n.log.Warn("Keeping the previous gossip keys", "error", err)
				}
			} else {
				n.contacts.Keys = keys
			}
			n.view.keyErr = err
			n.connect()
		})
	}
	if path := n.opts.GossipKeyFile; path != "" {
		for ok := true; ok; ok = clock.Sleep(ctx, configPoll) {
			list, err := os.ReadFile(path)
			use(path, list, err)
		}
		return
	}
	name := cmp.Or(n.opts.GossipSecret, gossipkey.SecretName)
	kube.MirrorOne(ctx, n.client.Secrets(n.opts.Namespace), name, func(secret *corev1.Secret) {
		if source := "the Secret " + name; secret == nil {
			use(source, nil, errors.New("it does not exist"))
		} else {
			use(source, secret.Data[gossipkey.SecretKey], nil)
		}
	})
}
