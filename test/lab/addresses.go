package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/network"
)

// SpareAddress returns the i-th address of the hosts' network, from 0 to 99, that no host is given.
func SpareAddress(i int) netip.Addr { return network.IPv4.Addr(network.LastSlot + 1 + network.Slot(i)) }

// AddAddress gives the host's eth0 a further address, as its administrator would.
func (n *Node) AddAddress(prefix netip.Prefix) error { return n.editAddress(prefix, netlink.AddrAdd) }

// RemoveAddress takes an address from the host's eth0.
func (n *Node) RemoveAddress(prefix netip.Prefix) error {
	return n.editAddress(prefix, netlink.AddrDel)
}

func (n *Node) editAddress(prefix netip.Prefix, edit func(netlink.Link, *netlink.Addr) error) error {
	addr, err := netlink.ParseAddr(prefix.String())
	if err != nil {
		return err
	}
	return n.inNetwork(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return edit(link, addr)
	})
}

func (n *Node) inNetwork(f func() error) error {
	if ns := n.net.Load(); ns != nil {
		return ns.Do(f)
	}
	return fmt.Errorf("%s is powered off, or a guest", n.Name)
}

// WhoHas broadcasts an ARP request for an IPv4 address from the switch, and names the hosts that answer.
func (c *Cluster) WhoHas(addr netip.Addr) (names []string, err error) {
	var owners []net.HardwareAddr
	err = c.net.Do(func() (err error) {
		owners, err = askARP("switch", c.net.Addr(), addr)
		return err
	})
	for _, n := range c.Hosts() {
		if slices.ContainsFunc(owners, func(mac net.HardwareAddr) bool { return bytes.Equal(mac, network.HardwareAddr(n.place())) }) {
			names = append(names, n.Name)
		}
	}
	return names, err
}

// askARP collects the replies to one request. The hosts' kernels send them at once.
func askARP(device string, from, wanted netip.Addr) (owners []net.HardwareAddr, err error) {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()
	everyone := &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
		Ifindex:  link.Attrs().Index, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	}
	// The header says: Ethernet, IPv4, the lengths of their addresses, and a request.
	header := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	request := slices.Concat(header, link.Attrs().HardwareAddr, from.AsSlice(), make([]byte, 6), wanted.AsSlice())
	if err := errors.Join(unix.Bind(fd, everyone), unix.Sendto(fd, request, 0, everyone)); err != nil {
		return nil, err
	}
	time.Sleep(100 * time.Millisecond)
	for {
		packet := make([]byte, len(request))
		if _, err := unix.Read(fd, packet); errors.Is(err, unix.EAGAIN) {
			return owners, nil
		} else if err != nil {
			return nil, err
		}
		const reply = 2
		if operation, mac, ip := packet[7], packet[8:14], packet[14:18]; operation == reply && bytes.Equal(ip, wanted.AsSlice()) {
			owners = append(owners, mac)
		}
	}
}
