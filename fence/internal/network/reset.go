package network

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxPending bounds the connections that wait to be reset, and so the memory.
const maxPending = 4096

// connection is a TCP connection as its client's socket sees it.
type connection struct{ local, remote netip.AddrPort }

// resetter ends the sockets behind flows. It looks for a socket only in the
// namespace that has the flow's source address.
type resetter struct {
	pending []doomedFlow
	// outside has the clients with no home on this node, and leftOut counts those beyond MaxClients.
	outside []Client
	leftOut int
	// homes is nil until a connection needs it.
	homes map[netip.Addr][]*home
	// err is the first failure. The other sockets are still tried.
	err error
}

type doomedFlow struct {
	connection
	mayWait bool
}

// home is the host's network namespace, if ns is nil, or a pod's.
type home struct{ ns *Namespace }

func (r *resetter) add(flow []byte) {
	orig := find(flow, ctaTupleOrig)
	proto := value(find(value(orig), ctaTupleProto))
	number := value(find(proto, ctaProtoNum))
	from, to := value(find(proto, ctaProtoSrcPort)), value(find(proto, ctaProtoDstPort))
	if len(number) != 1 || number[0] != unix.IPPROTO_TCP || len(from) != 2 || len(to) != 2 {
		return
	}
	r.pending = append(r.pending, doomedFlow{connection{
		local:  netip.AddrPortFrom(source(orig), binary.BigEndian.Uint16(from)),
		remote: netip.AddrPortFrom(destination(orig), binary.BigEndian.Uint16(to)),
	}, mayWait(flow)})
	if len(r.pending) == maxPending {
		r.flush()
	}
}

func (r *resetter) flush() {
	if len(r.pending) > 0 && r.homes == nil {
		r.findHomes()
	}
	byHome := map[*home][]connection{}
	for _, f := range r.pending {
		homes := r.homes[f.local.Addr()]
		for _, h := range homes {
			byHome[h] = append(byHome[h], f.connection)
		}
		switch {
		case len(homes) > 0 || !f.mayWait:
		case len(r.outside) < MaxClients:
			r.outside = append(r.outside, Client{Addr: f.local, Dialled: f.remote})
		default:
			r.leftOut++
		}
	}
	r.pending = r.pending[:0]
	for h, connections := range byHome {
		r.err = cmp.Or(r.err, h.reset(connections))
	}
}

func (h *home) reset(connections []connection) (err error) {
	var s *socket
	if h.ns == nil {
		s, err = dial(unix.NETLINK_SOCK_DIAG)
	} else {
		s, err = h.ns.dial(unix.NETLINK_SOCK_DIAG)
	}
	if err != nil {
		return err
	}
	defer s.close()
	for _, c := range connections {
		err = cmp.Or(err, s.destroy(c))
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the kernel lacks CONFIG_INET_DIAG_DESTROY, so a client that only waits stays on the old pod")
	}
	return err
}

// findHomes needs no runtime: every pod's namespace has a process in it.
func (r *resetter) findHomes() {
	r.homes = map[netip.Addr][]*home{}
	own, err := net.InterfaceAddrs()
	r.err = cmp.Or(r.err, err)
	host := &home{}
	for _, a := range own {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			r.homes[prefix.Addr()] = []*home{host}
		}
	}
	processes, err := os.ReadDir("/proc")
	r.err = cmp.Or(r.err, err)
	seen := map[uint64]bool{}
	for _, entry := range processes {
		pid, err := strconv.Atoi(entry.Name())
		var stat syscall.Stat_t
		if err != nil || syscall.Stat("/proc/"+entry.Name()+"/ns/net", &stat) != nil || seen[stat.Ino] {
			continue
		}
		ns, _ := Of(pid) // A process that has ended has no sockets.
		if ns == nil {
			continue
		}
		seen[stat.Ino] = true
		addrs, err := ns.Addrs()
		r.err = cmp.Or(r.err, err)
		if len(addrs) == 0 {
			ns.Close()
		}
		// A pod that claims another's address must not shield that pod's sockets.
		pod := &home{ns}
		for _, addr := range addrs {
			r.homes[addr] = append(r.homes[addr], pod)
		}
	}
}

func (r *resetter) close() {
	for _, homes := range r.homes {
		for _, h := range homes {
			if h.ns != nil {
				h.ns.Close()
			}
		}
	}
}
