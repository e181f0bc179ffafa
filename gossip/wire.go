package gossip

import (
	"encoding/binary"
	"errors"
	"net/netip"
)

const (
	wireVersion = 1
	// maxName is the longest name of a Kubernetes object. It fits a length byte, and keeps the meta
	// well under the 512 bytes beyond which memberlist panics.
	maxName = 253
)

var (
	errMalformed = errors.New("malformed")
	errNewer     = errors.New("written by a newer release")
)

type kind byte

const (
	kindPayload kind = iota // for the inbox
	kindKnock               // asks whether a mesh listens at an address
	kindAnswer              // says that one does
)

// envelope is a direct message. Integers are big-endian, and a field is a length byte and its bytes:
//
//	version(1) kind(1) unused(16) port(2) ip(field) from(field) payload(the rest)
//
// The unused bytes are sent as zeros and never read. Release 0.2.0 fills them, and ignores them too.
type envelope struct {
	kind    kind
	addr    netip.AddrPort
	from    string
	payload []byte
}

// These are the offsets of an envelope's port, and of its first field.
const (
	envelopePort  = 18
	envelopeFixed = 20
)

func (e envelope) encode() []byte {
	b := make([]byte, envelopePort, envelopeFixed+18+len(e.from)+len(e.payload))
	b[0], b[1] = wireVersion, byte(e.kind)
	b = binary.BigEndian.AppendUint16(b, e.addr.Port())
	b = appendField(b, e.addr.Addr().AsSlice())
	b = appendField(b, []byte(e.from))
	return append(b, e.payload...)
}

// decodeEnvelope returns an envelope whose payload points into b.
func decodeEnvelope(b []byte) (envelope, error) {
	switch {
	case len(b) > 0 && b[0] > wireVersion:
		return envelope{}, errNewer
	case len(b) < envelopeFixed || b[0] == 0:
		return envelope{}, errMalformed
	case kind(b[1]) > kindAnswer:
		return envelope{}, errNewer
	}
	rawIP, rest, _ := cutField(b[envelopeFixed:])
	from, payload, _ := cutField(rest)
	ip, _ := netip.AddrFromSlice(rawIP)
	addr := netip.AddrPortFrom(ip, binary.BigEndian.Uint16(b[envelopePort:]))
	if len(from) == 0 || !reachable(addr) || ip.Is4In6() {
		return envelope{}, errMalformed
	}
	return envelope{kind: kind(b[1]), addr: addr, from: string(from), payload: payload}, nil
}

// encodeMeta returns a member's meta: version(1) zone(field). Later versions may only append, so
// that every release can read the zone.
func encodeMeta(zone string) []byte { return appendField([]byte{wireVersion}, []byte(zone)) }

func decodeMeta(b []byte) (zone string, err error) {
	if len(b) == 0 || b[0] == 0 {
		return "", errMalformed
	}
	field, _, ok := cutField(b[1:])
	if !ok {
		return "", errMalformed
	}
	return string(field), nil
}

func appendField(b, field []byte) []byte { return append(append(b, byte(len(field))), field...) }

func cutField(b []byte) (field, rest []byte, ok bool) {
	if len(b) == 0 || len(b) <= int(b[0]) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end], b[end:], true
}
