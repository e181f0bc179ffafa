package codec

import (
	"encoding/base64"

	"github.com/picket-dev/picket/agent/internal/core"
)

// NodeKeySize is the length of either half of a node's X25519 key.
const NodeKeySize = 32

// Keyring is what a restarted agent needs to authenticate gossip with no API.
type Keyring struct {
	// Private is the node's own key, and so secret.
	Private []byte `json:"private"`
	// Peers has the key that each peer's Lease showed. Release 0.2.0 may store an
	// empty one, which means that the key is not known yet.
	Peers map[core.NodeName]core.PublicKey `json:"peers,omitempty"`
}

var keyringFile = fileFormat[Keyring]{kind: "keyring", version: 1, check: checkKeyring}

// SaveKeyring replaces the file as [SaveState] does. Only its owner can read it.
func SaveKeyring(path string, k Keyring) error { return keyringFile.save(path, &k) }

// LoadKeyring returns nil when there is no file.
func LoadKeyring(path string) (*Keyring, error) { return keyringFile.load(path) }

func checkKeyring(k *Keyring) error {
	var c checker
	c.require(len(k.Private) == NodeKeySize, "the private key has %d bytes, not %d", len(k.Private), NodeKeySize)
	c.size("peers", len(k.Peers), maxNodes)
	for name, key := range k.Peers {
		c.node("peer", name)
		c.publicKey(key)
	}
	return c.err
}

func (c *checker) publicKey(key core.PublicKey) {
	raw, err := base64.RawURLEncoding.DecodeString(string(key))
	c.require(key == "" || err == nil && len(raw) == NodeKeySize, "%.60q is not a public key", key)
}
