package network

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	flagSYN = 0x02
	flagRST = 0x04
	flagACK = 0x10

	ipv4Len = 20
	ipv6Len = 40
	tcpLen  = 20
	// headersLen holds the longest IPv4 header, and a TCP header without options.
	headersLen = 60 + tcpLen
	hopLimit   = 64

	// maxPortTests keeps a filter within the memory that old kernels allow a socket.
	maxPortTests = 256
	// From linux/filter.h: loading this offset, SKF_AD_OFF + SKF_AD_PROTOCOL, gives the packet's EtherType.
	filterEtherType = 1<<32 - 0x1000
)

var wire = binary.BigEndian

// segment builds an IP packet with an empty TCP segment, as the client's server would send it.
func segment(c Client, flags byte, seq uint32) []byte {
	addrs := slices.Concat(c.Dialled.Addr().AsSlice(), c.Addr.Addr().AsSlice())
	tcp := make([]byte, tcpLen)
	wire.PutUint16(tcp, c.Dialled.Port())
	wire.PutUint16(tcp[2:], c.Addr.Port())
	wire.PutUint32(tcp[4:], seq)
	tcp[12], tcp[13] = tcpLen/4<<4, flags
	wire.PutUint16(tcp[16:], checksum(slices.Concat(addrs, []byte{0, unix.IPPROTO_TCP, 0, tcpLen}, tcp)))
	if c.Addr.Addr().Is4() {
		// The kernel fills in the ID and the header's checksum.
		return slices.Concat([]byte{4<<4 | ipv4Len/4, 0, 0, ipv4Len + tcpLen, 0, 0, 0, 0, hopLimit, unix.IPPROTO_TCP, 0, 0}, addrs, tcp)
	}
	return slices.Concat([]byte{6 << 4, 0, 0, 0, 0, tcpLen, unix.IPPROTO_TCP, hopLimit}, addrs, tcp)
}

// checksum is the Internet checksum of an even number of bytes.
func checksum(b []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(b, 2) {
		sum += uint32(wire.Uint16(word))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}

// parseSegment reads the headers of a packet that answerFilter has let through.
// For one that is too short it returns the zero Client.
func parseSegment(packet []byte) (c Client, flags byte, ack uint32) {
	if len(packet) < ipv4Len+tcpLen {
		return c, 0, 0
	}
	from, to, start := netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:])), int(packet[0]&0xf)*4
	if packet[0]>>4 == 6 {
		from, to, start = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:])), ipv6Len
	}
	if len(packet) < start+tcpLen {
		return c, 0, 0
	}
	tcp := packet[start:]
	c = Client{Addr: netip.AddrPortFrom(from, wire.Uint16(tcp)), Dialled: netip.AddrPortFrom(to, wire.Uint16(tcp[2:]))}
	return c, tcp[13], wire.Uint32(tcp[8:])
}

// answerFilter is a BPF program that passes the headers of TCP segments which may be the
// clients'. It compares both ports or, if that takes too many tests, the server's, or none.
func answerFilter(clients map[Client]bool) []unix.SockFilter {
	var mask uint32
	var ports map[uint32]bool
	for _, mask = range []uint32{0xffffffff, 0xffff, 0} {
		ports = map[uint32]bool{}
		for c := range clients {
			ports[(uint32(c.Addr.Port())<<16|uint32(c.Dialled.Port()))&mask] = true
		}
		if len(ports) <= maxPortTests {
			break
		}
	}
	const (
		load    = unix.BPF_LD | unix.BPF_ABS
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	)
	drop, pass := unix.SockFilter{Code: unix.BPF_RET}, unix.SockFilter{Code: unix.BPF_RET, K: headersLen}
	// Jt and Jf count the instructions to skip. X becomes the length of the IP header.
	program := []unix.SockFilter{
		0:  {Code: load | unix.BPF_W, K: filterEtherType},
		1:  {Code: ifEqual, K: unix.ETH_P_IP, Jf: 5},
		2:  {Code: load | unix.BPF_H, K: 6},
		3:  {Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: 0x1fff, Jt: 7}, // A later fragment has no TCP header.
		4:  {Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},
		5:  {Code: load | unix.BPF_B, K: 9},
		6:  {Code: unix.BPF_JMP | unix.BPF_JA, K: 3},
		7:  {Code: ifEqual, K: unix.ETH_P_IPV6, Jf: 3},
		8:  {Code: unix.BPF_LDX | unix.BPF_IMM, K: ipv6Len},
		9:  {Code: load | unix.BPF_B, K: 6},
		10: {Code: ifEqual, K: unix.IPPROTO_TCP, Jt: 1},
		11: drop,
		12: {Code: unix.BPF_LD | unix.BPF_IND | unix.BPF_W},
		13: {Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask},
	}
	for pair := range ports {
		program = append(program, unix.SockFilter{Code: ifEqual, K: pair, Jf: 1}, pass)
	}
	return append(program, drop)
}
