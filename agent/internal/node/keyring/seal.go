package keyring

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"net/netip"
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

// A sealed message is its JSON object with two more fields at the end. The tag covers
// the sender's address and every byte before it. It is left out while the receiver's
// key is unknown, and the message then only introduces the sender's key.
const (
	keyField  = `,"key":"`
	keyLength = 43
	tagField  = `,"tag":"`
	tagLength = 22
	tagBytes  = 16
)

// maxEpochs is how many runs of a peer's agent are remembered against replays.
const maxEpochs = 32

// Introduce adds the node's key to an encoded message, and no tag.
func (r *Ring) Introduce(message []byte) []byte {
	sealed := make([]byte, 0, len(message)+len(keyField)+keyLength+len(tagField)+tagLength+2)
	sealed = append(append(sealed, message[:len(message)-1]...), keyField...)
	return append(append(sealed, r.public...), `"}`...)
}

// Seal returns an encoded message as only this node, at this address, can send it to the peer.
func (r *Ring) Seal(now core.Instant, from netip.AddrPort, to core.NodeName, message []byte) []byte {
	p := r.peers[to]
	if p == nil {
		p = r.add(to)
	}
	if p.known() && !p.close {
		r.changes++
	}
	p.close, p.usedAt = true, now
	sealed := r.Introduce(message)
	mac := r.pairWith(to, p).out
	if mac == nil {
		return sealed
	}
	body := sealed[:len(sealed)-1]
	sum := tag(mac, from, body)
	return append(append(append(body, tagField...), sum[:]...), `"}`...)
}

// Open reports whether the message may be taken as the peer's, from that address.
func (r *Ring) Open(now core.Instant, from core.NodeName, addr netip.AddrPort, sealed []byte) bool {
	p := r.peers[from]
	if p == nil || !p.known() {
		return false
	}
	body, sum := cutField(bytes.TrimSuffix(sealed, []byte("}")), tagField, tagLength)
	if _, key := cutField(body, keyField, keyLength); string(key) != string(p.key) {
		p.lookup.doubted = true
	}
	mac := r.pairWith(from, p).in
	if mac == nil {
		return false
	}
	if want := tag(mac, addr, body); !hmac.Equal(sum, want[:]) {
		return false
	}
	p.usedAt = now
	return true
}

// Fresh reports whether a heartbeat that [Ring.Open] accepted is later than any other
// from that run of the peer's agent. Runs have no order that could be checked, so
// each has a mark of its own, and an old run cannot shut out the present one.
func (r *Ring) Fresh(from core.NodeName, echo core.Echo) bool {
	p := r.peers[from]
	if p == nil {
		return false
	}
	if i := slices.IndexFunc(p.seen, func(e core.Echo) bool { return e.Epoch == echo.Epoch }); i >= 0 {
		if echo.Sent <= p.seen[i].Sent {
			return false
		}
		p.seen = slices.Delete(p.seen, i, i+1)
	} else if len(p.seen) == maxEpochs {
		p.seen = slices.Delete(p.seen, 0, 1)
	}
	p.seen = append(p.seen, echo)
	return true
}

// cutField takes a string field of a fixed length off the end, if it is there.
func cutField(b []byte, field string, length int) (rest, value []byte) {
	start := len(b) - len(field) - length - 1
	if start < 0 || string(b[start:start+len(field)]) != field || b[len(b)-1] != '"' {
		return b, nil
	}
	return b[:start], b[start+len(field) : len(b)-1]
}

func tag(mac hash.Hash, from netip.AddrPort, body []byte) (text [tagLength]byte) {
	var scratch [64]byte
	mac.Reset()
	mac.Write(append(from.AppendTo(scratch[:0]), 0))
	mac.Write(body)
	base64.RawURLEncoding.Encode(text[:], mac.Sum(scratch[:0])[:tagBytes])
	return text
}

// pair is the MACs to and from the holder of a key. They are nil if it is unusable.
type pair struct {
	key     core.PublicKey
	out, in hash.Hash
}

func (r *Ring) pairWith(name core.NodeName, p *peer) pair {
	if p.pair.key == p.key {
		return p.pair
	}
	p.pair = pair{key: p.key}
	if secret, err := r.agree(p.key); err == nil {
		p.pair.out, p.pair.in = newMAC(secret, r.self, name), newMAC(secret, name, r.self)
	}
	return p.pair
}

func (r *Ring) agree(key core.PublicKey) ([]byte, error) {
	raw, err := base64.RawURLEncoding.DecodeString(string(key))
	if err != nil {
		return nil, err
	}
	public, err := ecdh.X25519().NewPublicKey(raw)
	if err != nil {
		return nil, err
	}
	return r.private.ECDH(public)
}

// newMAC binds both names and the direction, so a message is worth nothing to
// another node, even one that publishes the same key, nor when it is sent back.
func newMAC(secret []byte, from, to core.NodeName) hash.Hash {
	key, err := hkdf.Key(sha256.New, secret, nil, fmt.Sprintf("picket gossip 1 %q %q", from, to), sha256.Size)
	if err != nil {
		return nil
	}
	return hmac.New(sha256.New, key)
}
