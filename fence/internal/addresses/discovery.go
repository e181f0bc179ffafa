package addresses

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// discovery finds rivals for IPv6 addresses, with the neighbour discovery of RFC 4861.
type discovery struct{}

const (
	solicitation  = 135
	advertisement = 136
	// discoveryLength is that of either message without its options.
	discoveryLength = 24

	solicitedFlag = 0x40
	overrideFlag  = 0x20

	sourceOption = 1
	targetOption = 2

	// onLink is the hop limit of a packet that has passed no router.
	onLink = 255
)

func (discovery) open() (int, error) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return 0, err
	}
	for option, value := range map[int]int{unix.IPV6_MULTICAST_HOPS: onLink, unix.IPV6_MULTICAST_LOOP: 0, unix.IPV6_RECVPKTINFO: 1, unix.IPV6_RECVHOPLIMIT: 1} {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, option, value))
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, err
}

// ask never sends from the unspecified address, which would fail another machine's duplicate
// address detection. It sends from the link-local address, or from one of the host's own
// while that is missing or tentative.
func (discovery) ask(fd int, h host, target address, own []entry) error {
	linkLocal := slices.DeleteFunc(slices.Clone(h.entries), func(e entry) bool { return !e.beside(target) || !e.ip().IsLinkLocalUnicast() })
	sources := slices.DeleteFunc(slices.Concat(linkLocal, own), entry.tentative)
	if len(sources) == 0 {
		return unix.EADDRNOTAVAIL
	}
	packet := slices.Concat([]byte{solicitation, 0, 0, 0, 0, 0, 0, 0}, target.ip().AsSlice(), []byte{sourceOption, 1}, h.links[target.Link].HardwareAddr)
	// Each address has a multicast group that ends as it does.
	group := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(group[13:], target.ip().AsSlice()[13:])
	source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: sources[0].ip().As16(), Ifindex: uint32(target.Link)})
	return unix.Sendmsg(fd, packet, source, &unix.SockaddrInet6{Addr: group, ZoneId: uint32(target.Link)}, 0)
}

func (discovery) read(fd int) (claim, error) {
	var packet, control [256]byte
	n, controlLength, _, sender, err := unix.Recvmsg(fd, packet[:], control[:], 0)
	from, isIPv6 := sender.(*unix.SockaddrInet6)
	link, hops := arrival(control[:controlLength])
	if !isIPv6 || n < discoveryLength || hops != onLink {
		return claim{}, err
	}
	c := claim{station: station{link, targetMAC(packet[discoveryLength:n])}, ip: netip.AddrFrom16([16]byte(packet[8:24]))}
	switch message, flags := packet[0], packet[4]; {
	case message == solicitation && from.Addr == [16]byte{}:
		c.kind = duplicateProbe
	case message != advertisement || c.mac == mac{}:
		return claim{}, nil
	case flags&overrideFlag == 0:
		c.kind = onBehalf
	case flags&solicitedFlag == 0:
		c.kind = announcement
	default:
		c.kind = answer
	}
	return c, nil
}

// arrival returns the link on which a packet came in, and its hop limit.
func arrival(control []byte) (link, hops int) {
	messages, _ := unix.ParseSocketControlMessage(control) // Without them, the hop limit is wrong.
	for _, m := range messages {
		switch m.Header.Type {
		case unix.IPV6_PKTINFO:
			link = int(binary.NativeEndian.Uint32(m.Data[16:]))
		case unix.IPV6_HOPLIMIT:
			hops = int(binary.NativeEndian.Uint32(m.Data))
		}
	}
	return link, hops
}

// targetMAC is zero if no option names it. An option gives its length in units of 8 bytes.
func targetMAC(options []byte) mac {
	for len(options) >= 8 && options[1] > 0 {
		if options[0] == targetOption {
			return mac(options[2:8])
		}
		options = options[min(8*int(options[1]), len(options)):]
	}
	return mac{}
}
