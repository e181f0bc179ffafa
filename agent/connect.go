package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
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

func (p *peers) gossipAddress() netip.AddrPort {
	addr := cmp.Or(p.opts.Address, p.contacts.Address)
	if !addr.IsValid() {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, p.settings.GossipPort)
}

// self is what the agent says about how it is reached.
func (p *peers) self() core.Self {
	return core.Self{
		NodeUID: p.contacts.Node, Zone: p.contacts.Zone, Address: p.gossipAddress(),
		KeyID: gossipkey.ID(p.contacts.Keys), KeyRing: gossipkey.RingID(p.contacts.Keys), PublicKey: p.keys.Public(),
	}
}

// connect makes the mesh match the node's address, zone and keys. It needs no
// API if a previous agent has stored those.
func (p *peers) connect(c *core.Agent) {
	c.SetSelf(p.self())
	want := gossip.Config{
		Name: p.opts.Node, Addr: p.gossipAddress(), Zone: p.contacts.Zone, Keys: p.contacts.Keys,
		Label: "picket", Logger: p.log, Seeds: p.seeds(slices.Collect(maps.Values(p.contacts.Peers))),
	}
	if p.mesh != nil && want.Addr == p.config.Addr && want.Zone == p.config.Zone && p.mesh.SetKeys(want.Keys) == nil {
		p.config.Keys = want.Keys
		return
	}

	err := p.close()
	switch {
	case err != nil:
	case len(want.Keys) == 0:
		err = cmp.Or(p.keyErr, errors.New("the gossip key has not been read yet"))
	case !want.Addr.IsValid():
		err = errors.New("the Node has no internal address: set --address")
	default:
		p.config = want
		p.mesh, err = gossip.Start(want)
	}
	c.SetFault(clock.Now(), core.ReasonGossipUnavailable, problemOf(err))
}

func (p *peers) seeds(saved []netip.AddrPort) func(context.Context) []netip.AddrPort {
	return func(ctx context.Context) []netip.AddrPort {
		seeds := slices.Clone(saved)
		// With no API the saved addresses have to do.
		listed, _ := p.leases.api().List(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel, Limit: seedLeases})
		for _, object := range listed {
			if lease, ok := p.leases.decode(object); ok && lease.Address.IsValid() && !slices.Contains(seeds, lease.Address) {
				seeds = append(seeds, lease.Address)
			}
		}
		return seeds
	}
}

// watchKeys follows the gossip keys. A list that is missing or bad changes
// nothing for an agent that has keys: uninstalling must not break gossip.
func (p *peers) watchKeys(ctx context.Context) {
	use := func(source string, list []byte, err error) {
		var keys [][]byte
		if err == nil {
			keys, err = gossipkey.Parse(list)
		}
		p.tell(ctx, func(_ core.Instant, c *core.Agent) {
			if err != nil {
				err = fmt.Errorf("no gossip key in %s: %w", source, err)
				if p.mesh != nil && p.keyErr == nil {
					p.log.Warn("Keeping the previous gossip keys", "error", err)
				}
			} else {
				p.contacts.Keys = keys
			}
			p.keyErr = err
			p.connect(c)
		})
	}
	if path := p.opts.GossipKeyFile; path != "" {
		for ok := true; ok; ok = clock.Sleep(ctx, clock.UntilRound(configPoll)) {
			list, err := os.ReadFile(path)
			use(path, list, err)
		}
		return
	}
	name := cmp.Or(p.opts.GossipSecret, gossipkey.SecretName)
	kube.MirrorOne(ctx, p.client.Secrets(p.opts.Namespace), name, func(secret *corev1.Secret) {
		if source := "the Secret " + name; secret == nil {
			use(source, nil, errors.New("it does not exist"))
		} else {
			use(source, secret.Data[gossipkey.SecretKey], nil)
		}
	})
}
