package addresses

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// arp finds rivals for IPv4 addresses, with the probes of RFC 5227.
type arp struct{}

const (
	arpRequest = 1
	arpReply   = 2
	arpLength  = 28
)

var (
	// arpHeader is all that precedes the last byte of the operation, for IPv4 over Ethernet.
	arpHeader = []byte{0, 1, 8, 0, 6, 4, 0}
	// arpType is ARP's EtherType in the network's byte order.
	arpType = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
)

func (arp) open() (int, error) {
	return unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(arpType))
}

// ask sends from 0.0.0.0, and so changes no machine's ARP cache.
func (arp) ask(fd int, h host, target address, _ []entry) error {
	packet := slices.Concat(arpHeader, []byte{arpRequest}, h.links[target.Link].HardwareAddr, make([]byte, 4+6), target.ip().AsSlice())
	return unix.Sendto(fd, packet, 0, arpBroadcast(target.Link))
}

func arpBroadcast(link int) *unix.SockaddrLinklayer {
	return &unix.SockaddrLinklayer{Protocol: arpType, Ifindex: link, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}
}

func (arp) read(fd int) (claim, error) {
	var packet [arpLength]byte
	n, sender, err := unix.Recvfrom(fd, packet[:], 0)
	from, isLink := sender.(*unix.SockaddrLinklayer)
	// Frames of a VLAN that the host is not on arrive as meant for another host.
	if !isLink || n < arpLength || !bytes.HasPrefix(packet[:], arpHeader) || from.Pkttype == unix.PACKET_OTHERHOST {
		return claim{}, err
	}
	c := claim{station: station{from.Ifindex, mac(packet[8:14])}, ip: netip.AddrFrom4([4]byte(packet[14:18])), kind: announcement}
	operation, broadcast := packet[7], from.Pkttype == unix.PACKET_BROADCAST
	switch {
	case operation == arpReply && !broadcast:
		c.kind = answer
	case operation == arpRequest && broadcast && c.ip.IsUnspecified():
		// A probe that is sent to this host alone comes from a switch that tracks its devices.
		c.ip, c.kind = netip.AddrFrom4([4]byte(packet[24:28])), duplicateProbe
	}
	return c, nil
}
