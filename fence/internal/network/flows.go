package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	msgGet    = 1
	msgDelete = 2

	ctaTupleOrig  = 1
	ctaTupleReply = 2
	ctaStatus     = 3
	ctaProtoInfo  = 4
	ctaID         = 12
	ctaZone       = 18
	ctaFilter     = 25

	ctaTupleIP    = 1
	ctaTupleProto = 2

	ctaIPv4Src = 1
	ctaIPv4Dst = 2
	ctaIPv6Src = 3
	ctaIPv6Dst = 4

	ctaProtoNum     = 1
	ctaProtoSrcPort = 2
	ctaProtoDstPort = 3

	ctaProtoInfoTCP = 1
	ctaTCPState     = 1
	ctaTCPFlagsOrig = 4

	statusSeenReply = 1 << 1
	statusAssured   = 1 << 2
	statusOffloaded = 1 << 14

	filterIPSrc = 1
)

// From linux/netfilter/nf_conntrack_tcp.h.
const (
	flowEstablished = 3
	flowLastACK     = 6
	flowClosed      = 8

	// flowLiberal marks a flow that conntrack picked up without seeing its handshake.
	flowLiberal = 0x08
)

// batchSize keeps a batch's error replies within a socket's default buffer.
const batchSize = 128

// DeleteFlows deletes the flows in which one of the addresses is an endpoint:
// the source of the original direction or, whatever the client dialled, of the
// reply. It streams the table, so its memory does not grow with it.
//
// Where the address was the server, it resets the client's TCP socket if that is on this
// node. It returns the other clients, for a Prober.
func DeleteFlows(addrs []netip.Addr) (deleted int, outside []Client, err error) {
	d := deleter{directions: []uint16{ctaTupleReply, ctaTupleOrig}}
	return d.runAndReset(addrs, func(flow []byte) bool { return !d.addrs[source(find(flow, ctaTupleOrig))] })
}

// Disconnect deletes the flows that lead to one of the addresses, and resets their TCP
// clients: those on this node at once, and the others in the background. With
// spareAnswered, a flow that has seen a reply is left alone.
func Disconnect(addrs []netip.Addr, spareAnswered bool) (int, error) {
	d := deleter{directions: []uint16{ctaTupleReply}, spareAnswered: spareAnswered}
	deleted, outside, err := d.runAndReset(addrs, func([]byte) bool { return true })
	return deleted, errors.Join(err, resetSoon(outside))
}

func (d *deleter) runAndReset(addrs []netip.Addr, clientLives func(flow []byte) bool) (int, []Client, error) {
	var r resetter
	defer r.close()
	d.doomed = func(flow []byte) {
		if clientLives(flow) {
			r.add(flow)
		}
	}
	deleted, err := d.run(addrs)
	r.flush()
	if r.err != nil {
		err = errors.Join(err, fmt.Errorf("reset sockets: %w", r.err))
	}
	if r.leftOut > 0 {
		err = errors.Join(err, TooManyClients(r.leftOut))
	}
	return deleted, r.outside, err
}

func (d *deleter) run(addrs []netip.Addr) (int, error) {
	d.addrs = map[netip.Addr]bool{}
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
	if d.out, err = dial(unix.NETLINK_NETFILTER); err != nil {
		return 0, err
	}
	defer d.out.close()

	// The kernel's filter only saves work: each flow is matched here again, so a
	// kernel that ignores or refuses the filter gives the same result. It costs a
	// walk of the table per address and direction, which pays for one address.
	filtered := len(v4) == 1
	for _, direction := range d.directions {
		filtered = filtered && d.sweep(netfilter.ProtoIPv4, sourceFilter(direction, v4[0])) == nil
	}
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

func nest(kind uint16, children ...netfilter.Attribute) netfilter.Attribute {
	return netfilter.Attribute{Type: kind, Nested: true, Children: children}
}

func sourceFilter(direction uint16, addr netip.Addr) []netfilter.Attribute {
	// The filter's flag attributes are numbered like the directions.
	return []netfilter.Attribute{
		nest(direction, nest(ctaTupleIP, netfilter.Attribute{Type: ctaIPv4Src, Data: addr.AsSlice()})),
		nest(ctaFilter, netfilter.Attribute{Type: direction, Data: binary.NativeEndian.AppendUint32(nil, filterIPSrc)}),
	}
}

type deleter struct {
	// directions are those in which an address is looked for, as the source.
	directions    []uint16
	spareAnswered bool
	// doomed sees each flow that is to be deleted.
	doomed func(flow []byte)

	addrs  map[netip.Addr]bool
	out    *socket
	batch  []byte
	queued int

	// The kernel deletes one batch while the dump fills the next. The fields below
	// belong to that work until sending is done.
	sending sync.WaitGroup
	sent    []byte
	deleted int
	err     error
}

func (d *deleter) sweep(family netfilter.ProtoFamily, filter []netfilter.Attribute) error {
	attrs, err := netfilter.MarshalAttributes(filter)
	if err != nil {
		return err
	}
	in, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer in.close()
	err = in.dump(appendMessage(nil, msgGet, unix.NLM_F_DUMP, family, attrs), func(flow []byte) error {
		orig := find(flow, ctaTupleOrig)
		// A deletion without a tuple would flush the whole table.
		if orig == nil || !slices.ContainsFunc(d.directions, func(direction uint16) bool { return d.addrs[source(find(flow, direction))] }) {
			return nil
		}
		if d.spareAnswered && hasStatus(flow, statusSeenReply) {
			return nil
		}
		d.doomed(flow)
		// The ID spares a new flow that has since taken the same tuple.
		d.batch = appendMessage(d.batch, msgDelete, 0, family, orig, find(flow, ctaZone), find(flow, ctaID))
		if d.queued++; d.queued == batchSize {
			return d.flush()
		}
		return nil
	})
	return errors.Join(err, d.flush(), d.await())
}

// flush starts to send the batch, and returns the error of the one before.
func (d *deleter) flush() error {
	err, n := d.await(), d.queued
	d.sent, d.batch, d.queued = d.batch, d.sent[:0], 0
	if n > 0 {
		d.sending.Go(func() {
			done, err := d.out.execute(d.sent, n)
			d.deleted, d.err = d.deleted+done, err
		})
	}
	return err
}

func (d *deleter) await() (err error) {
	d.sending.Wait()
	err, d.err = d.err, nil
	return err
}

// hasStatus is true of a flow whose status is unknown.
func hasStatus(flow []byte, bit uint32) bool {
	status := value(find(flow, ctaStatus))
	return len(status) != 4 || binary.BigEndian.Uint32(status)&bit != 0
}

// tcpInfo returns the first byte of one of a TCP flow's attributes, or 0.
func tcpInfo(flow []byte, kind uint16) byte {
	tcp := find(value(find(flow, ctaProtoInfo)), ctaProtoInfoTCP)
	if info := value(find(value(tcp), kind)); len(info) > 0 {
		return info[0]
	}
	return 0
}

// mayWait reports whether the client of a TCP flow has connected, and may still wait for
// its server. A FIN or a RST that has passed through this node may not have reached it.
func mayWait(flow []byte) bool {
	state := tcpInfo(flow, ctaTCPState)
	if state == flowClosed {
		return hasStatus(flow, statusAssured)
	}
	// Some kernels give no state for an offloaded flow.
	return flowEstablished <= state && state <= flowLastACK || hasStatus(flow, statusOffloaded)
}

// redialled reports whether the client has begun a new connection with the same
// addresses and ports since its flow was deleted. That one must not be reset. A late
// packet of the old connection makes a flow too, but one without a handshake.
func (s *socket) redialled(c Client) bool {
	family, from, to := netfilter.ProtoIPv6, uint16(ctaIPv6Src), uint16(ctaIPv6Dst)
	if c.Addr.Addr().Is4() {
		family, from, to = netfilter.ProtoIPv4, ctaIPv4Src, ctaIPv4Dst
	}
	tuple, err := netfilter.MarshalAttributes([]netfilter.Attribute{nest(ctaTupleOrig,
		nest(ctaTupleIP,
			netfilter.Attribute{Type: from, Data: c.Addr.Addr().AsSlice()},
			netfilter.Attribute{Type: to, Data: c.Dialled.Addr().AsSlice()}),
		nest(ctaTupleProto,
			netfilter.Attribute{Type: ctaProtoNum, Data: []byte{unix.IPPROTO_TCP}},
			netfilter.Attribute{Type: ctaProtoSrcPort, Data: netfilter.Uint16Bytes(c.Addr.Port())},
			netfilter.Attribute{Type: ctaProtoDstPort, Data: netfilter.Uint16Bytes(c.Dialled.Port())}),
	)})
	if err != nil || s.send(appendMessage(nil, msgGet, 0, family, tuple)) != nil {
		return false
	}
	found, err := s.receive()
	if err != nil || len(found) != 1 || found[0].Header.Type == unix.NLMSG_ERROR || len(found[0].Data) < nfgenmsgLen {
		return false
	}
	return tcpInfo(found[0].Data[nfgenmsgLen:], ctaTCPFlagsOrig)&flowLiberal == 0
}

func source(tuple []byte) netip.Addr      { return address(tuple, ctaIPv4Src, ctaIPv6Src) }
func destination(tuple []byte) netip.Addr { return address(tuple, ctaIPv4Dst, ctaIPv6Dst) }

func address(tuple []byte, v4, v6 uint16) netip.Addr {
	ips := value(find(value(tuple), ctaTupleIP))
	ip := find(ips, v4)
	if ip == nil {
		ip = find(ips, v6)
	}
	addr, _ := netip.AddrFromSlice(value(ip)) // The zero Addr matches nothing.
	return addr
}
