// Package keyring authenticates gossip messages node by node, where the shared
// gossip key only shows that they come from some node.
//
// Each agent has an X25519 key, whose public half is in the Lease that only it can
// write. Two agents derive a MAC key for each direction, so a message costs one HMAC.
// Only a peer's Lease says which key it has, or that it has none: what a message
// claims is a cue to read the Lease. The package reads no clock and opens nothing.
package keyring

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"fmt"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
)

// maxPeers is several times the jurors and subjects that an agent can have.
const maxPeers = 1024

// Ring is one agent's key, and what it knows of its peers'. It is not safe for
// concurrent use.
type Ring struct {
	self    core.NodeName
	private *ecdh.PrivateKey
	public  core.PublicKey
	peers   map[core.NodeName]*peer
	// strangersAt is the time up to which the reads for strangers have been spent.
	strangersAt core.Instant
	changes     uint64
}

type peer struct {
	// known means that its Lease has been read. key is then the one that the Lease
	// showed, or empty for a release that has none.
	known bool
	key   core.PublicKey
	// claimed is the key in its last message. It is used only for a peer whose Lease
	// showed none, so that an agent with no API is still heard by one that was upgraded.
	claimed core.PublicKey
	pair    pair
	seen    []core.Echo

	// close means that this agent has sent it a message, which no stranger can bring about.
	close  bool
	usedAt core.Instant
	lookup lookup
}

// Generate returns what to start a Ring from when nothing is stored. The given
// peers, known from a release without keys, are taken to have none until their Leases
// are read. Otherwise an upgrade during an API outage would cut every node off.
func Generate(peers ...core.NodeName) codec.Keyring {
	stored := codec.Keyring{Private: make([]byte, codec.NodeKeySize), Peers: map[core.NodeName]core.PublicKey{}}
	_, _ = rand.Read(stored.Private) // It never fails.
	for _, name := range peers {
		stored.Peers[name] = ""
	}
	return stored
}

// New returns the node's ring. Each stored peer's Lease is read again at its first use.
func New(self core.NodeName, stored codec.Keyring) (*Ring, error) {
	private, err := ecdh.X25519().NewPrivateKey(stored.Private)
	if err != nil {
		return nil, fmt.Errorf("the node's key: %w", err)
	}
	r := &Ring{
		self: self, private: private, peers: map[core.NodeName]*peer{},
		public: core.PublicKey(base64.RawURLEncoding.EncodeToString(private.PublicKey().Bytes())),
	}
	for name, key := range stored.Peers {
		r.peers[name] = &peer{known: true, key: key, close: true, lookup: lookup{doubted: true}}
	}
	return r, nil
}

// Public is the key for the node's Lease.
func (r *Ring) Public() core.PublicKey { return r.public }

// Keyed reports whether only the peer itself can speak in its name.
func (r *Ring) Keyed(name core.NodeName) bool {
	p := r.peers[name]
	return p != nil && p.key != ""
}

// Changes counts the changes to what Stored returns.
func (r *Ring) Changes() uint64 { return r.changes }

// Stored returns what a restart needs.
func (r *Ring) Stored() codec.Keyring {
	stored := codec.Keyring{Private: r.private.Bytes(), Peers: map[core.NodeName]core.PublicKey{}}
	for name, p := range r.peers {
		if p.known && p.close {
			stored.Peers[name] = p.key
		}
	}
	return stored
}

func (r *Ring) add(name core.NodeName) *peer {
	if len(r.peers) >= maxPeers {
		r.evict()
	}
	p := new(peer)
	r.peers[name] = p
	return p
}

// evict forgets the peer that was used longest ago. Strangers and names with no
// Lease go first, so that no flood of them displaces a juror.
func (r *Ring) evict() {
	var name core.NodeName
	var worst *peer
	kept := func(p *peer) bool { return p.known && p.close }
	for n, p := range r.peers {
		if worst == nil || kept(worst) && !kept(p) || kept(worst) == kept(p) && p.usedAt < worst.usedAt {
			name, worst = n, p
		}
	}
	delete(r.peers, name)
}
