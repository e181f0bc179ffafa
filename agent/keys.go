package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/keyring"
)

// keys is the node's own key and its peers', and how much of that is on disk.
type keys struct {
	*keyring.Ring
	leases *leases
	// learn takes the address that a peer's Lease shows.
	learn func(core.NodeName, netip.AddrPort)
	// stored means that the file has the ring as of savedChanges.
	stored, saving bool
	savedChanges   uint64
}

// loadKeys takes over the previous agent's keys, or makes the node a new one.
func loadKeys(l *leases, learn func(core.NodeName, netip.AddrPort)) (*keys, error) {
	stored, err := codec.LoadKeyring(l.statePath(keyringFile))
	l.ignoreFile(err)
	k := &keys{leases: l, learn: learn, stored: stored != nil}
	if stored == nil {
		stored = new(keyring.Generate())
	}
	k.Ring, err = keyring.New(l.name(), *stored)
	return k, err
}

func (k *keys) save(ctx context.Context) {
	p := k.leases.process
	changes := k.Changes()
	if current := k.stored && k.savedChanges == changes; current || k.saving {
		return
	}
	k.saving = true
	go func(stored codec.Keyring) {
		err := codec.SaveKeyring(p.statePath(keyringFile), stored)
		if err != nil {
			p.log.Warn("Cannot store the keys of this node and its peers", "error", err)
			clock.Sleep(ctx, savePause)
		}
		p.tell(ctx, func(core.Instant, *core.Agent) { k.saving, k.stored, k.savedChanges = false, err == nil, changes })
	}(k.Stored())
}

// lookUp reads a peer's key and address from its Lease, if they are in doubt.
func (k *keys) lookUp(ctx context.Context, timeout time.Duration, name core.NodeName) {
	if !k.StartRead(clock.Now(), name) {
		return
	}
	l := k.leases
	go func() {
		request, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		var record *core.Record
		if object, err := l.api().Get(request, string(name)); err != nil {
			l.log.Debug("Cannot read a peer's key", "peer", name, "error", err)
		} else if lease, ok := l.decode(object); ok {
			record = &lease.Record
		}
		l.tell(ctx, func(core.Instant, *core.Agent) {
			k.Read(name, record)
			if record != nil {
				k.learn(name, record.Address)
			}
		})
	}()
}
