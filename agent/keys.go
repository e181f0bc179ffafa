package agent

import (
	"context"
	"maps"
	"slices"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/keyring"
)

// keyringFile is in Options.StateDir.
const keyringFile = "keyring.json"

// keys is the node's own key and its peers', and how much of that is on disk.
type keys struct {
	*keyring.Ring
	// stored means that the file has the ring as of savedChanges.
	stored, saving bool
	savedChanges   uint64
}

// loadKeys takes over the previous agent's keys, or makes the node a new one.
func (n *node) loadKeys(state *core.Stored) (err error) {
	stored, err := codec.LoadKeyring(n.statePath(keyringFile))
	if err != nil {
		n.ignoreFile(err)
	}
	k := &n.peers.keys
	if k.stored = stored != nil; stored == nil {
		peers := slices.Collect(maps.Keys(n.contacts.Peers))
		if state != nil {
			for _, subject := range state.Subjects {
				peers = append(peers, subject.Node)
			}
		}
		stored = new(keyring.Generate(peers...))
	}
	k.Ring, err = keyring.New(core.NodeName(n.opts.Node), *stored)
	return err
}

func (n *node) saveKeys(ctx context.Context) {
	k := &n.peers.keys
	changes := k.Changes()
	if k.saving || k.stored && k.savedChanges == changes {
		return
	}
	k.saving = true
	go func(stored codec.Keyring) {
		err := codec.SaveKeyring(n.statePath(keyringFile), stored)
		if err != nil {
			n.log.Warn("Cannot store the keys of this node and its peers", "error", err)
			clock.Sleep(ctx, checkTimeout)
		}
		n.tell(ctx, func(core.Instant) { k.saving, k.stored, k.savedChanges = false, err == nil, changes })
	}(k.Stored())
}

// lookUp reads a peer's key and address from its Lease, if they are in doubt.
func (n *node) lookUp(ctx context.Context, now core.Instant, name core.NodeName) {
	if !n.peers.keys.StartRead(now, name) {
		return
	}
	timeout := n.config.Timing.Grace
	go func() {
		request, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		var record *core.Record
		if object, err := n.leases().Get(request, string(name)); err != nil {
			n.log.Debug("Cannot read a peer's key", "peer", name, "error", err)
		} else if lease, ok := n.decode(object); ok {
			record = &lease.Record
		}
		n.tell(ctx, func(core.Instant) {
			n.peers.keys.Read(name, record)
			if record != nil {
				n.peers.learn(name, record.Address)
			}
		})
	}()
}
