// Package gossip connects picket's agents: an encrypted membership list that heals itself after a
// partition, and direct datagrams that do not depend on it. It knows no Kubernetes and decides nothing.
//
// Membership is for discovery only. A node that is cut off takes minutes to see its list shrink.
package gossip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
)

// Config configures a Mesh.
type Config struct {
	// Name is unique in the cluster, and at most 253 bytes long.
	Name string
	// Addr is bound, for UDP and TCP, and advertised.
	Addr netip.AddrPort
	// Zone is the node's failure domain, if any: at most 253 bytes.
	Zone string
	// Keys are AES keys of 16, 24 or 32 bytes. The first encrypts, all decrypt; one is required.
	Keys [][]byte
	// Label keeps clusters apart: traffic with another label is discarded.
	Label string
	// Seeds returns addresses at which members may be found. It may be slow, and an empty answer
	// leaves the last one standing. It is asked often at first, then about once a minute.
	Seeds  func(ctx context.Context) []netip.AddrPort
	Logger *slog.Logger
}

func (c Config) check() error {
	switch ip := c.Addr.Addr(); {
	case c.Name == "" || len(c.Name) > maxName:
		return fmt.Errorf("name %q must have 1 to %d bytes", c.Name, maxName)
	case len(c.Zone) > maxName:
		return fmt.Errorf("zone %q is longer than %d bytes", c.Zone, maxName)
	case len(c.Label) > memberlist.LabelMaxSize:
		return fmt.Errorf("label %q is longer than %d bytes", c.Label, memberlist.LabelMaxSize)
	case !reachable(c.Addr) || ip.IsMulticast():
		return fmt.Errorf("address %v is not one IP address and port that peers can reach", c.Addr)
	case len(c.Keys) == 0:
		return errors.New("at least one key is required")
	}
	for i, key := range c.Keys {
		if memberlist.ValidateKey(key) != nil {
			return fmt.Errorf("key %d has %d bytes, not 16, 24 or 32", i+1, len(key))
		}
	}
	return nil
}

// Mesh is one node's end of the gossip network. It is safe for concurrent use.
type Mesh struct {
	self   Member
	log    *slog.Logger
	list   *memberlist.Memberlist
	keys   *memberlist.Keyring
	stop   context.CancelFunc
	closed atomic.Bool

	roster *roster
	inbox  chan Message
	knocks chan envelope // for the join loop

	mu    sync.Mutex
	stats Stats
}

// Start binds the address and returns at once. The mesh joins its peers in the background.
func Start(c Config) (*Mesh, error) { return start(c, listen) }

func start(c Config, listen func(netip.AddrPort) (memberlist.Transport, error)) (*Mesh, error) {
	c.Addr = canonical(c.Addr)
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("gossip: %w", err)
	}
	keys, err := memberlist.NewKeyring(c.Keys, c.Keys[0])
	if err != nil {
		return nil, fmt.Errorf("gossip: keys: %w", err)
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	m := &Mesh{
		self:   Member{Name: c.Name, Zone: c.Zone, Addr: c.Addr},
		log:    c.Logger,
		keys:   keys,
		inbox:  make(chan Message, inboxSize),
		knocks: make(chan envelope, 64),
	}
	m.roster = newRoster(m.self)

	mc := memberlist.DefaultLANConfig()
	mc.Name, mc.Label, mc.Keyring = c.Name, c.Label, keys
	mc.Delegate, mc.Events, mc.Conflict = delegate{m}, m.roster, m.roster
	mc.Logger = log.New(&logBridge{mesh: m}, "", 0)
	// Nothing urgent rests on membership, and every tick wakes an idle agent. A dead member is
	// still dropped within about 10 s in a small cluster.
	mc.ProbeInterval, mc.GossipInterval = 2*time.Second, time.Second
	mc.SuspicionMult, mc.SuspicionMaxTimeoutMult = 3, 2
	mc.TCPTimeout = 5 * time.Second
	mc.DeadNodeReclaimTime = time.Nanosecond // a dead member may return under a new address at once
	mc.EnableCompression = false             // it allocates tens of kilobytes for every heartbeat
	if mc.Transport, err = listen(c.Addr); err != nil {
		return nil, fmt.Errorf("gossip: %w", err)
	}
	if m.list, err = memberlist.Create(mc); err != nil {
		_ = mc.Transport.Shutdown()
		return nil, fmt.Errorf("gossip: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	go m.joinLoop(ctx)
	if c.Seeds != nil {
		go m.seedLoop(ctx, c.Seeds)
	}
	return m, nil
}

// Members returns the living members other than this one, sorted by name.
func (m *Mesh) Members() []Member { return m.roster.list() }

// Changed is signalled after Members has changed. Signals coalesce, and reach one receiver.
func (m *Mesh) Changed() <-chan struct{} { return m.roster.changed }

// Close frees the port. It announces no leave, as the agent usually comes straight back, and it
// leaves the Inbox and Changed channels open.
func (m *Mesh) Close() error {
	m.closed.Store(true)
	m.stop()
	return m.list.Shutdown()
}

func canonical(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

func reachable(a netip.AddrPort) bool {
	return a.IsValid() && a.Port() != 0 && !a.Addr().IsUnspecified() && a.Addr().Zone() == ""
}

// SetKeys replaces [Config.Keys] while the mesh runs. A key that is in both lists
// decrypts throughout. After an error the keys are as they were.
func (m *Mesh) SetKeys(keys [][]byte) error {
	if len(keys) == 0 {
		return errors.New("gossip: at least one key is required")
	}
	for i, key := range keys {
		if err := memberlist.ValidateKey(key); err != nil {
			return fmt.Errorf("gossip: key %d: %w", i+1, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var errs []error
	for _, key := range keys {
		errs = append(errs, m.keys.AddKey(key))
	}
	errs = append(errs, m.keys.UseKey(keys[0]))
	// From the end, because RemoveKey shifts later keys within the slice that readers hold.
	for _, key := range slices.Backward(slices.Clone(m.keys.GetKeys())) {
		if !slices.ContainsFunc(keys, func(k []byte) bool { return bytes.Equal(k, key) }) {
			errs = append(errs, m.keys.RemoveKey(key))
		}
	}
	return errors.Join(errs...)
}
