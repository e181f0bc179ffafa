// Package network cuts pods off: it takes their links down, blocks their traffic,
// deletes their conntrack flows, resets their clients, and seals their storage traffic.
// It never changes a link of the host, and never takes one of the host's addresses for a pod's.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/proc"
)

// Namespace is a pod's network namespace. It stays valid when the pod has died.
type Namespace struct{ file *os.File }

// Of returns the namespace of a process, or nil if the process uses the host's network.
func Of(pid int) (*Namespace, error) {
	file, err := os.Open(proc.Path(pid, "ns/net"))
	if err != nil {
		return nil, err
	}
	its, err := file.Stat()
	first, firstErr := os.Stat("/proc/1/ns/net")
	own, ownErr := os.Stat("/proc/thread-self/ns/net")
	if err = errors.Join(err, firstErr, ownErr); err != nil || os.SameFile(its, first) || os.SameFile(its, own) {
		_ = file.Close()
		return nil, err
	}
	return &Namespace{file}, nil
}

// Close lets the namespace go.
func (n *Namespace) Close() { _ = n.file.Close() }

// Addrs returns the pod's addresses.
func (n *Namespace) Addrs() ([]netip.Addr, error) { return n.visit(false) }

// Cut takes every link but loopback down, and returns the addresses that the pod
// had. Data left in the dead pod's socket buffers can then no longer be sent.
func (n *Namespace) Cut() ([]netip.Addr, error) { return n.visit(true) }

func (n *Namespace) visit(cut bool) ([]netip.Addr, error) {
	h, err := netlink.NewHandleAt(netns.NsHandle(n.file.Fd()), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("enter the network namespace: %w", err)
	}
	defer h.Close()
	links, err := h.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	var addrs []netip.Addr
	var errs []error
	for _, link := range links {
		if link.Attrs().Flags&net.FlagLoopback != 0 {
			continue
		}
		// Addresses on a pod's inner bridges and tunnels mean nothing outside it.
		if link.Attrs().NetNsID >= 0 {
			list, err := h.AddrList(link, netlink.FAMILY_ALL)
			errs = append(errs, err)
			for _, a := range list {
				if addr, _ := netip.AddrFromSlice(a.IP); addr.Unmap().IsGlobalUnicast() {
					addrs = append(addrs, addr.Unmap())
				}
			}
		}
		if cut && link.Attrs().Flags&net.FlagUp != 0 {
			if err := h.LinkSetDown(link); err != nil && !errors.Is(err, unix.ENODEV) {
				errs = append(errs, fmt.Errorf("take link %q down: %w", link.Attrs().Name, err))
			}
		}
	}
	return addrs, errors.Join(errs...)
}

// WithoutHost drops the host's own addresses, which a pod may have claimed too.
func WithoutHost(addrs []netip.Addr) ([]netip.Addr, error) {
	if len(addrs) == 0 {
		return nil, nil
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	addrs = slices.Clone(addrs)
	for _, a := range own {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return addr == prefix.Addr() })
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}
