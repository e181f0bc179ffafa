package e2e

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/picket-dev/picket/test/lab"
)

// The cluster's label, and memberlist's numbers for kinds of packet.
const (
	gossipLabel                                      = "picket"
	alivePacket, deadPacket, userPacket, labelPacket = 4, 5, 8, 244
)

// forger writes gossip to one of the lab's nodes. It follows docs/formats.md, and
// shares no code with the agent.
type forger struct {
	e    *env
	to   *lab.Node
	conn net.Conn
	aead cipher.AEAD
	// public is the receiver's key.
	public *ecdh.PublicKey
}

// secrets is what lies on a node's disk.
type secrets struct {
	Keys    [][]byte
	Private []byte
}

func (e *env) secretsOf(n *lab.Node) (shared []byte, own *ecdh.PrivateKey) {
	e.Helper()
	var file struct{ Data secrets }
	for _, name := range []string{"contacts.json", "keyring.json"} {
		data, err := os.ReadFile(n.Path("/var/lib/picket/" + name))
		e.ok(err)
		e.ok(json.Unmarshal(data, &file))
	}
	own, err := ecdh.X25519().NewPrivateKey(file.Data.Private)
	e.ok(err)
	return file.Data.Keys[0], own
}

func (e *env) forger(to *lab.Node, shared []byte) *forger {
	e.Helper()
	conn, err := e.Dial(e.ctx, "udp", netip.AddrPortFrom(to.IP(), gossipPort).String())
	e.ok(err)
	e.Cleanup(func() { _ = conn.Close() })
	block, err := aes.NewCipher(shared)
	e.ok(err)
	aead, err := cipher.NewGCM(block)
	e.ok(err)
	_, key := e.secretsOf(to)
	return &forger{e: e, to: to, conn: conn, aead: aead, public: key.PublicKey()}
}

func (f *forger) addr() netip.AddrPort { return netip.MustParseAddrPort(f.conn.LocalAddr().String()) }

var packetHeader = slices.Concat([]byte{labelPacket, byte(len(gossipLabel))}, []byte(gossipLabel), []byte{1})

func (f *forger) packet(kind byte, body []byte) {
	nonce := []byte(rand.Text()[:f.aead.NonceSize()])
	_, err := f.conn.Write(f.aead.Seal(slices.Concat(packetHeader, nonce), nonce, append([]byte{kind}, body...), []byte(gossipLabel)))
	f.e.ok(err)
}

func (f *forger) envelope(from string, addr netip.AddrPort, payload string) {
	b := append([]byte{1, 0}, make([]byte, 16)...)
	b = append(binary.BigEndian.AppendUint16(b, addr.Port()), 4)
	f.packet(userPacket, slices.Concat(b, addr.Addr().AsSlice(), []byte{byte(len(from))}, []byte(from), []byte(payload)))
}

// say sends a heartbeat or a reply in a node's name. With no key it has no tag.
func (f *forger) say(from string, addr netip.AddrPort, key *ecdh.PrivateKey, kind, fields string) {
	message := fmt.Sprintf(`{"version":1,%q:{"node":%q,%s}`, kind, from, fields)
	if key != nil {
		text := base64.RawURLEncoding.EncodeToString
		secret, err := key.ECDH(f.public)
		f.e.ok(err)
		pair, err := hkdf.Key(sha256.New, secret, nil, fmt.Sprintf("picket gossip 1 %q %q", from, f.to.Name), sha256.Size)
		f.e.ok(err)
		message += fmt.Sprintf(`,"key":%q`, text(key.PublicKey().Bytes()))
		mac := hmac.New(sha256.New, pair)
		mac.Write([]byte(addr.String() + "\x00" + message))
		message += fmt.Sprintf(`,"tag":%q`, text(mac.Sum(nil)[:16]))
	}
	f.envelope(from, addr, message+"}")
}

// packed is a MessagePack string.
func packed(s string) string {
	return string(binary.BigEndian.AppendUint16([]byte{0xda}, uint16(len(s)))) + s
}

// invent announces a member at the forger's address, and bury its death.
func (f *forger) invent(name, zone string) {
	f.packet(alivePacket, []byte("\x86"+packed("Incarnation")+"\x01"+packed("Node")+packed(name)+
		packed("Addr")+packed(string(f.addr().Addr().AsSlice()))+packed("Port")+string(binary.BigEndian.AppendUint16([]byte{0xcd}, f.addr().Port()))+
		packed("Meta")+packed(string([]byte{1, byte(len(zone))})+zone)+packed("Vsn")+packed("\x01\x05\x02\x00\x00\x00")))
}

func (f *forger) bury(name string) {
	f.packet(deadPacket, []byte("\x83"+packed("Incarnation")+"\x01"+packed("Node")+packed(name)+packed("From")+packed(name)))
}

// listen returns the echo of the last heartbeat that arrives within the time, or nil.
func (f *forger) listen(d time.Duration) (last json.RawMessage) {
	f.e.ok(f.conn.SetReadDeadline(time.Now().Add(d)))
	for buffer := make([]byte, 1<<16); ; {
		n, err := f.conn.Read(buffer)
		if err != nil {
			return last
		}
		sealed := buffer[len(packetHeader):n]
		plain, err := f.aead.Open(nil, sealed[:f.aead.NonceSize()], sealed[f.aead.NonceSize():], []byte(gossipLabel))
		f.e.ok(err)
		var message struct {
			Heartbeat *struct{ Echo json.RawMessage }
		}
		if i := bytes.Index(plain, []byte(`{"version"`)); i > 0 && plain[0] == userPacket && json.Unmarshal(plain[i:], &message) == nil && message.Heartbeat != nil {
			last = message.Heartbeat.Echo
		}
	}
}
