package addresses

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// address is one adding of an address to a link. If it is removed and added again, it has another stamp.
type address struct {
	Link   int          `json:"link"`
	Prefix netip.Prefix `json:"prefix"`
	Stamp  uint32       `json:"stamp"`
}

func (a address) String() string { return a.Prefix.String() }

func (a address) ip() netip.Addr { return a.Prefix.Addr() }

// beside reports whether both are of one family, and on one link.
func (a address) beside(b address) bool { return a.Link == b.Link && a.ip().Is4() == b.ip().Is4() }

// remove reports false if another process was first.
func (a address) remove() (removed bool, err error) {
	ipNet := &net.IPNet{IP: a.ip().AsSlice(), Mask: net.CIDRMask(a.Prefix.Bits(), a.ip().BitLen())}
	err = netlink.AddrDel(nil, &netlink.Addr{LinkIndex: a.Link, IPNet: ipNet})
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return false, fmt.Errorf("remove %v: %w", a, err)
	}
	return err == nil, nil
}

// entry is an address with what else the kernel says of it.
type entry struct {
	address
	flags           uint32
	global, hasPeer bool
}

func (e entry) tentative() bool { return e.flags&unix.IFA_F_TENTATIVE != 0 }

// automatic recognises SLAAC. The kernel marks the addresses that it makes, and
// a network manager gives its own a lifetime and a prefix of 64 bits.
func (e entry) automatic() bool {
	marked := e.flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_MANAGETEMPADDR|unix.IFA_F_STABLE_PRIVACY) != 0
	managed := e.flags&unix.IFA_F_PERMANENT == 0 && e.Prefix.Bits() == 64
	return e.ip().Is6() && (marked || managed)
}

// host is one reading of the host's network.
type host struct {
	// links has the Ethernet links that use ARP, and entries has their addresses.
	links   map[int]*netlink.LinkAttrs
	entries []entry
	// macs has the hardware addresses of all links.
	macs map[mac]bool
}

func survey() (host, error) {
	h := host{links: map[int]*netlink.LinkAttrs{}, macs: map[mac]bool{}}
	links, err := netlink.LinkList()
	if err != nil {
		return h, fmt.Errorf("list links: %w", err)
	}
	for _, link := range links {
		if attrs := link.Attrs(); len(attrs.HardwareAddr) == len(mac{}) {
			h.macs[mac(attrs.HardwareAddr)] = true
			if attrs.RawFlags&(unix.IFF_NOARP|unix.IFF_LOOPBACK) == 0 {
				h.links[attrs.Index] = attrs
			}
		}
	}
	// The library's own listing drops the stamps.
	request := nl.NewNetlinkRequest(unix.RTM_GETADDR, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfAddrmsg(unix.AF_UNSPEC))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWADDR)
	if err != nil {
		return h, fmt.Errorf("list addresses: %w", err)
	}
	for _, message := range messages {
		if e := parseEntry(message); e.Prefix.IsValid() && h.links[e.Link] != nil {
			h.entries = append(h.entries, e)
		}
	}
	return h, nil
}

func parseEntry(message []byte) entry {
	header := nl.DeserializeIfAddrmsg(message)
	e := entry{address: address{Link: int(header.Index)}}
	attrs, _ := nl.ParseRouteAttr(message[header.Len():]) // Without them, the prefix is not valid.
	var local, remote netip.Addr
	for _, attr := range attrs {
		switch attr.Attr.Type {
		case unix.IFA_LOCAL:
			local, _ = netip.AddrFromSlice(attr.Value)
		case unix.IFA_ADDRESS:
			remote, _ = netip.AddrFromSlice(attr.Value)
		case unix.IFA_FLAGS:
			e.flags = binary.NativeEndian.Uint32(attr.Value)
		case unix.IFA_CACHEINFO:
			e.Stamp = nl.DeserializeIfaCacheInfo(attr.Value).Cstamp
		}
	}
	if !local.IsValid() {
		local = remote
	}
	e.Prefix, e.hasPeer = netip.PrefixFrom(local, int(header.Prefixlen)), local != remote
	e.global = header.Scope == unix.RT_SCOPE_UNIVERSE && local.IsGlobalUnicast()
	return e
}

func (h host) has(a address) bool {
	return slices.ContainsFunc(h.entries, func(e entry) bool { return e.address == a })
}

// addedAfter returns the global addresses that are younger than a process.
func (h host) addedAfter(start uint64, now clocks) (young []address) {
	for _, e := range h.entries {
		if e.global && now.after(e.Stamp, start) {
			young = append(young, e.address)
		}
	}
	return young
}

// own returns the global addresses beside a suspect that are not suspects themselves.
func (h host) own(suspect address, suspects []address) (own []entry) {
	for _, e := range h.entries {
		if e.global && e.beside(suspect) && !slices.Contains(suspects, e.address) {
			own = append(own, e)
		}
	}
	return own
}

// removable returns the candidates that the host still has, and can lose all at once.
func (h host) removable(candidates []address) ([]address, error) {
	var free []entry
	for _, e := range h.entries {
		if slices.Contains(candidates, e.address) && !e.hasPeer && !e.automatic() && !h.hasSecondaries(e) {
			free = append(free, e)
		}
	}
	if len(free) == 0 {
		return nil, nil
	}
	// The filter selects the routes of all tables.
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
		free = slices.DeleteFunc(free, func(e entry) bool { return h.needs(route, e) })
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	var suspects []address
	for _, e := range free {
		suspects = append(suspects, e.address)
	}
	return slices.DeleteFunc(slices.Clone(suspects), func(a address) bool { return len(h.own(a, suspects)) == 0 }), nil
}

// subnet returns the addresses on e's link that have its prefix, e included.
func (h host) subnet(e entry) []entry {
	return slices.DeleteFunc(slices.Clone(h.entries), func(other entry) bool {
		return other.Link != e.Link || other.Prefix.Masked() != e.Prefix.Masked()
	})
}

// primary reports whether e is the address by which its link came to have its subnet.
func (h host) primary(e entry) bool {
	if e.ip().Is4() {
		return e.flags&unix.IFA_F_SECONDARY == 0
	}
	return !slices.ContainsFunc(h.subnet(e), func(other entry) bool { return int32(e.Stamp-other.Stamp) > 0 })
}

// hasSecondaries reports whether the kernel may remove other addresses together with e.
func (h host) hasSecondaries(e entry) bool {
	return e.ip().Is4() && h.primary(e) && len(h.subnet(e)) > 1
}

// needs reports whether a route has e as its source, or reaches its gateway through e's subnet.
// The routes that the kernel made for an address are no reason to keep it.
func (h host) needs(route netlink.Route, e entry) bool {
	if route.Protocol != unix.RTPROT_KERNEL && route.Src.Equal(e.ip().AsSlice()) {
		return true
	}
	hops := append(slices.Clone(route.MultiPath), &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw})
	return slices.ContainsFunc(hops, func(hop *netlink.NexthopInfo) bool {
		gateway, _ := netip.AddrFromSlice(hop.Gw) // No prefix contains a missing gateway.
		return hop.LinkIndex == e.Link && e.Prefix.Contains(gateway.Unmap()) && h.primary(e)
	})
}
