// Package keyring authenticates gossip messages node by node, where the shared
// gossip key only shows that they come from some node.
//
// Each agent has an X25519 key, whose public half is in the Lease that only it can
// write. Two agents derive a MAC key for each direction, so a message costs one HMAC.
// Only a peer's Lease says which key it has: what a message claims is a cue to read
// the Lease. A peer is not heard until its key is known, and no message counts without
// a valid tag. The package reads no clock and opens nothing.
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
	// key is the last one that its Lease has shown. It is empty until one has been read.
	key  core.PublicKey
	pair pair
	seen []core.Echo

	// close means that this agent has sent it a message, which no stranger can bring about.
	close  bool
	usedAt core.Instant
	lookup lookup
}

func (p *peer) known() bool { return p.key != "" }

// kept reports whether the peer is worth remembering, across a restart or a flood of strangers.
func (p *peer) kept() bool { return p.known() && p.close }

// Generate returns what to start a Ring from when nothing is stored: a new key, and no
// peer.
func Generate() codec.Keyring {
	stored := codec.Keyring{Private: make([]byte, codec.NodeKeySize)}
	_, _ = rand.Read(stored.Private) // It never fails.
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
		r.peers[name] = &peer{key: key, close: true, lookup: lookup{doubted: true}}
	}
	return r, nil
}

// Public is the key for the node's Lease.
func (r *Ring) Public() core.PublicKey { return r.public }

// Keyed reports whether the peer's key is known, so that its messages can be checked.
func (r *Ring) Keyed(name core.NodeName) bool {
	p := r.peers[name]
	return p != nil && p.known()
}

// Changes counts the changes to what Stored returns.
func (r *Ring) Changes() uint64 { return r.changes }

// Stored returns what a restart needs.
func (r *Ring) Stored() codec.Keyring {
	stored := codec.Keyring{Private: r.private.Bytes(), Peers: map[core.NodeName]core.PublicKey{}}
	for name, p := range r.peers {
		if p.kept() {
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
	for n, p := range r.peers {
		if worst == nil || worst.kept() && !p.kept() || worst.kept() == p.kept() && p.usedAt < worst.usedAt {
			name, worst = n, p
		}
	}
	delete(r.peers, name)
}
