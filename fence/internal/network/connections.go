package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/proc"
)

// More of linux/inet_diag.h and net/tcp_states.h.
const (
	// Offsets in inet_diag_msg.
	diagPorts  = 4
	diagAddrs  = 8
	diagUnsent = 60
	diagInode  = 68
	diagLen    = 72
	// diagCgroup is the attribute INET_DIAG_CGROUP_ID.
	diagCgroup = 21
	// Offsets in a request.
	requestFlags  = 6
	requestStates = 20

	tcpEstablished = 1
	tcpSynSent     = 2
	tcpSynRecv     = 3
	tcpClose       = 7
)

// Connection is one TCP socket that has a peer.
type Connection struct {
	Net           Net
	Local, Remote netip.AddrPort
	// Inode is zero for a socket that has been closed, and lives on to deliver its data.
	Inode uint64
	// Established is false while it connects, and once either side has closed it.
	Established bool
	// Unsent means that it holds data which the peer has not acknowledged.
	Unsent bool
	// Inbound means that a listener of this namespace has its local port.
	Inbound bool
	// Cgroup is the ID of the v2 cgroup in which it was made. Before Linux 5.8 it is zero.
	Cgroup uint64

	connecting bool
	queued     uint32
	id         []byte
}

// Connections lists the namespace's TCP sockets that keep accepts. A namespace that is gone has none.
func (n Nets) Connections(net Net, keep func(Connection) bool) ([]Connection, error) {
	s, err := n.dial(net, unix.NETLINK_SOCK_DIAG)
	if errors.Is(err, errNetGone) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer s.close()
	return s.connections(net, keep)
}

func (s *socket) connections(net Net, keep func(Connection) bool) (found []Connection, err error) {
	listening := map[uint16]bool{}
	for _, family := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		request := diagRequest(unix.SOCK_DIAG_BY_FAMILY, connection{local: netip.AddrPortFrom(family, 0)}, make([]byte, cookieLen))
		native.PutUint16(request[requestFlags:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
		native.PutUint32(request[requestStates:], 0xfff&^(1<<tcpTimeWait|1<<tcpSynRecv|1<<tcpClose))
		err := s.each(request, func(entry []byte) error {
			if len(entry) < diagLen {
				return errors.New("truncated socket description")
			}
			switch c := parseConnection(net, entry); {
			case entry[diagState] == tcpListen:
				listening[c.Local.Port()] = true
			case keep(c):
				c.id = slices.Clone(entry[:diagCookie+cookieLen])
				found = append(found, c)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("list TCP sockets: %w", err)
		}
	}
	for i := range found {
		found[i].Inbound = listening[found[i].Local.Port()]
	}
	return found, nil
}

// Unheld keeps the connections that no process holds: the kernel's own, and closed ones.
func Unheld(found []Connection) []Connection {
	if !slices.ContainsFunc(found, func(c Connection) bool { return c.Inode != 0 }) {
		return found
	}
	for _, pid := range proc.All() {
		held := proc.Sockets(pid)
		found = slices.DeleteFunc(found, func(c Connection) bool { return slices.Contains(held, c.Inode) })
	}
	return found
}

func parseConnection(net Net, entry []byte) Connection {
	end := func(i int) netip.AddrPort {
		raw := [16]byte(entry[diagAddrs+16*i:])
		addr := netip.AddrFrom16(raw).Unmap()
		if entry[0] == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(raw[:4]))
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(entry[diagPorts+2*i:]))
	}
	c := Connection{
		Net: net, Local: end(0), Remote: end(1), Inode: uint64(native.Uint32(entry[diagInode:])),
		Established: entry[diagState] == tcpEstablished, connecting: entry[diagState] == tcpSynSent,
	}
	// The count includes a SYN, which carries nothing.
	c.queued = native.Uint32(entry[diagUnsent:])
	c.Unsent = !c.connecting && c.queued > 0
	attributes, _ := nl.ParseRouteAttr(entry[diagLen:]) // The kernel writes them whole.
	for _, a := range attributes {
		if a.Attr.Type == diagCgroup && len(a.Value) == 8 {
			c.Cgroup = native.Uint64(a.Value)
		}
	}
	return c
}

// Abandoned reports whether the socket has been closed, and has more to send than its FIN.
func (c Connection) Abandoned() bool {
	return c.Inode == 0 && !c.Established && c.Unsent && c.queued > 1
}

// Abort destroys the socket that a dump described, with all that it holds. The
// description includes the interface that it is bound to, and its cookie.
func (n Nets) Abort(c Connection) error {
	s, err := n.dial(c.Net, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer s.close()
	request := diagRequest(unix.SOCK_DESTROY, connection{}, make([]byte, cookieLen))
	request[unix.NLMSG_HDRLEN] = c.id[0]
	copy(request[requestStates+4:], c.id[diagPorts:])
	switch _, err := s.execute(request, 1); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return errors.New("the kernel lacks CONFIG_INET_DIAG_DESTROY")
	case !errors.Is(err, unix.ESTALE):
		return err
	}
	return nil
}

// Local reports whether an address belongs to this node: to the host, or to one of its pods.
func (n Nets) Local(addr netip.Addr) bool {
	if addr.IsLoopback() {
		return true
	}
	own, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // A node that cannot list them cannot seal either.
	for _, a := range own {
		if its, _ := netip.AddrFromSlice(a.IP); its.Unmap() != addr {
			continue
		}
		// In IPVS mode kube-proxy puts the address of every Service on this device.
		link, err := netlink.LinkByIndex(a.LinkIndex)
		return err != nil || link.Attrs().Name != "kube-ipvs0"
	}
	return slices.ContainsFunc(n.Pods(), func(pod Net) bool {
		ns, err := n.open(pod)
		if err != nil {
			return false
		}
		defer ns.Close()
		addrs, _ := ns.Addrs() // A namespace that is going away serves nobody.
		return slices.Contains(addrs, addr)
	})
}
