package codec

import (
	"encoding/base64"
	"net/netip"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	maxAPIServers = 1 << 10
	maxKeys       = 64
)

// Contacts is what a restarted agent needs to gossip with no API.
type Contacts struct {
	Node       core.NodeUID                     `json:"nodeUID,omitempty"`
	Zone       string                           `json:"zone,omitempty"`
	Address    netip.Addr                       `json:"address,omitzero"`
	Peers      map[core.NodeName]netip.AddrPort `json:"peers,omitempty"`
	APIServers []string                         `json:"apiServers,omitempty"`
	// Keys are the gossip keys, and so secret.
	Keys [][]byte `json:"keys,omitempty"`
}

var contactsFile = fileFormat[Contacts]{kind: "contacts", version: 1, check: checkContacts}

// SaveContacts replaces the file as [SaveState] does. Only its owner can read it.
func SaveContacts(path string, c Contacts) error { return contactsFile.save(path, &c) }

// LoadContacts returns the zero Contacts when there is no file.
func LoadContacts(path string) (Contacts, error) {
	c, err := contactsFile.load(path)
	if c == nil {
		return Contacts{}, err
	}
	return *c, nil
}

func checkContacts(contacts *Contacts) error {
	var c checker
	c.token("nodeUID", string(contacts.Node), maxID)
	c.size("zone", len(contacts.Zone), maxName)
	c.size("peers", len(contacts.Peers), maxNodes)
	for name, address := range contacts.Peers {
		c.node("peer", name)
		c.require(address.IsValid(), "peer %s has no address", name)
	}
	c.size("apiServers", len(contacts.APIServers), maxAPIServers)
	for _, server := range contacts.APIServers {
		c.require(server != "", "an apiserver has no address")
		c.token("apiserver", server, maxText)
	}
	c.size("keys", len(contacts.Keys), maxKeys)
	for _, key := range contacts.Keys {
		c.require(len(key) == 16 || len(key) == 24 || len(key) == 32, "a key has %d bytes, not 16, 24 or 32", len(key))
	}
	return c.err
}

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
