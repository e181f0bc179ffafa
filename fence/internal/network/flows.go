package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	msgGet    = 1
	msgDelete = 2

	ctaTupleOrig  = 1
	ctaTupleReply = 2
	ctaID         = 12
	ctaZone       = 18
	ctaFilter     = 25

	ctaTupleIP = 1
	ctaIPv4Src = 1
	ctaIPv6Src = 3

	filterIPSrc = 1
)

// batchSize keeps a batch's error replies within a socket's default buffer.
const batchSize = 128

// DeleteFlows deletes the flows in which one of the addresses is an endpoint:
// the source of the original direction or, whatever the client dialled, of the
// reply. It streams the table, so its memory does not grow with it.
func DeleteFlows(addrs []netip.Addr) (int, error) {
	d := deleter{addrs: map[netip.Addr]bool{}}
	var v4, v6 []netip.Addr
	for _, addr := range addrs {
		switch addr = addr.Unmap().WithZone(""); {
		case !addr.IsValid() || addr.IsUnspecified():
			return 0, fmt.Errorf("delete flows: %q is not a pod's address", addr)
		case addr.Is4():
			v4 = append(v4, addr)
		default:
			v6 = append(v6, addr)
		}
		d.addrs[addr] = true
	}
	if len(addrs) == 0 {
		return 0, nil
	}
	var err error
	if d.out, err = dial(); err != nil {
		return 0, err
	}
	defer d.out.close()

	// The kernel's filter only saves work: each flow is matched here again, so a
	// kernel that ignores or refuses the filter gives the same result. It costs a
	// walk of the table per address and direction, which pays for one address.
	filtered := len(v4) == 1 &&
		d.sweep(netfilter.ProtoIPv4, sourceFilter(ctaTupleReply, v4[0])) == nil &&
		d.sweep(netfilter.ProtoIPv4, sourceFilter(ctaTupleOrig, v4[0])) == nil
	if len(v4) > 0 && !filtered {
		err = d.sweep(netfilter.ProtoIPv4, nil)
	}
	if len(v6) > 0 {
		err = errors.Join(err, d.sweep(netfilter.ProtoIPv6, nil))
	}
	if err != nil {
		err = fmt.Errorf("delete flows: %w", err)
	}
	return d.deleted, err
}

func sourceFilter(direction uint16, addr netip.Addr) []netfilter.Attribute {
	nest := func(kind uint16, child netfilter.Attribute) netfilter.Attribute {
		return netfilter.Attribute{Type: kind, Nested: true, Children: []netfilter.Attribute{child}}
	}
	// The filter's flag attributes are numbered like the directions.
	return []netfilter.Attribute{
		nest(direction, nest(ctaTupleIP, netfilter.Attribute{Type: ctaIPv4Src, Data: addr.AsSlice()})),
		nest(ctaFilter, netfilter.Attribute{Type: direction, Data: binary.NativeEndian.AppendUint32(nil, filterIPSrc)}),
	}
}

type deleter struct {
	addrs   map[netip.Addr]bool
	out     *socket
	batch   []byte
	queued  int
	deleted int
}

func (d *deleter) sweep(family netfilter.ProtoFamily, filter []netfilter.Attribute) error {
	attrs, err := netfilter.MarshalAttributes(filter)
	if err != nil {
		return err
	}
	in, err := dial()
	if err != nil {
		return err
	}
	defer in.close()
	err = in.dump(appendMessage(nil, msgGet, unix.NLM_F_DUMP, family, attrs), func(flow []byte) error {
		orig := find(flow, ctaTupleOrig)
		// A deletion without a tuple would flush the whole table.
		if orig == nil || !d.addrs[source(orig)] && !d.addrs[source(find(flow, ctaTupleReply))] {
			return nil
		}
		// The ID spares a new flow that has since taken the same tuple.
		d.batch = appendMessage(d.batch, msgDelete, 0, family, orig, find(flow, ctaZone), find(flow, ctaID))
		if d.queued++; d.queued == batchSize {
			return d.flush()
		}
		return nil
	})
	return errors.Join(err, d.flush())
}

func (d *deleter) flush() error {
	if d.queued == 0 {
		return nil
	}
	done, err := d.out.execute(d.batch, d.queued)
	d.deleted += done
	d.batch, d.queued = d.batch[:0], 0
	return err
}

func source(tuple []byte) netip.Addr {
	ips := value(find(value(tuple), ctaTupleIP))
	ip := find(ips, ctaIPv4Src)
	if ip == nil {
		ip = find(ips, ctaIPv6Src)
	}
	addr, _ := netip.AddrFromSlice(value(ip)) // The zero Addr matches nothing.
	return addr
}
