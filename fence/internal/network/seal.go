package network

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// SealPrefix begins the name of each seal's nftables table, in the inet family.
// A seal has a table to itself, so that processes add and remove seals independently.
const SealPrefix = "picket-seal-"

// sealBuffer lets one transaction, and the answers to it, hold the seals of a full node. It is a limit, and not set aside.
const sealBuffer = 32 << 20

// Lane is outgoing TCP traffic of one network namespace.
type Lane struct {
	Net Net `json:"net,omitempty"`
	// To is the server's address. Without one, the lane leads to any address, but holds
	// only sockets that have no file, as those of the kernel's Ceph and SMB clients.
	To netip.Addr `json:"to,omitzero"`
	// Port is the server's port, and with LastPort the first of a range.
	Port     uint16 `json:"port"`
	LastPort uint16 `json:"lastPort,omitempty"`
	// From narrows the lane to the one connection with this local port.
	From uint16 `json:"from,omitempty"`
}

func (l Lane) leadsTo(c Connection) bool {
	toServer := l.To == c.Remote.Addr() || !l.To.IsValid()
	toPort := l.Port <= c.Remote.Port() && c.Remote.Port() <= max(l.Port, l.LastPort)
	return l.Net == c.Net && toServer && toPort && (l.From == 0 || l.From == c.Local.Port())
}

// Carried lists the connections whose packets take one of the lanes, but for those that are still connecting.
func (n Nets) Carried(lanes []Lane) (carried []Connection, err error) {
	var candidates []Connection
	for net, seals := range (Seals{"": lanes}).byNet() {
		takes := func(c Connection, addressed bool) bool {
			return !c.connecting && slices.ContainsFunc(seals[""], func(l Lane) bool { return l.To.IsValid() == addressed && l.leadsTo(c) })
		}
		found, err := n.Connections(net, func(c Connection) bool { return takes(c, true) || takes(c, false) })
		if err != nil {
			return nil, err
		}
		for _, c := range found {
			if takes(c, true) {
				carried = append(carried, c)
			} else {
				candidates = append(candidates, c)
			}
		}
	}
	return append(carried, Unheld(candidates)...), nil
}

// Seals has the lanes of each seal, by the seal's name.
type Seals map[string][]Lane

func (s Seals) byNet() map[Net]Seals {
	split := map[Net]Seals{}
	for name, lanes := range s {
		for _, lane := range lanes {
			if split[lane.Net] == nil {
				split[lane.Net] = Seals{}
			}
			split[lane.Net][name] = append(split[lane.Net][name], lane)
		}
	}
	return split
}

// Seal drops the lanes' packets where they are made, before any NAT and whatever
// the network plugin. A table that exists is written again only if stale names it.
func (n Nets) Seal(seals Seals, stale func(name string) bool) error {
	return n.inEach(seals, func(conn *nftables.Conn, seals Seals, present []string) error {
		for name, lanes := range seals {
			if stale(name) || !slices.Contains(present, name) {
				addSeal(conn, name, lanes)
			}
		}
		return conn.Flush()
	})
}

// Unseal removes the seals' tables.
func (n Nets) Unseal(seals Seals) error {
	return n.inEach(seals, func(conn *nftables.Conn, seals Seals, present []string) error {
		for _, name := range present {
			if _, named := seals[name]; !named {
				continue
			}
			conn.DelTable(sealTable(name))
			if err := conn.Flush(); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		return nil
	})
}

// CanSeal has the kernel accept a seal that drops nothing, in a transaction that removes it again.
func CanSeal() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	const name = "check"
	addSeal(conn, name, []Lane{{}, {To: netip.IPv4Unspecified()}})
	conn.DelTable(sealTable(name))
	return conn.Flush()
}

func (n Nets) inEach(seals Seals, do func(conn *nftables.Conn, seals Seals, present []string) error) error {
	in := func(net Net, seals Seals) error {
		options := []nftables.ConnOption{nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
			return errors.Join(c.SetReadBuffer(sealBuffer), c.SetWriteBuffer(sealBuffer))
		})}
		ns, err := n.open(net)
		if err != nil {
			return nil // Nothing leaves a namespace that is gone.
		} else if ns != nil {
			defer ns.Close()
			options = append(options, nftables.WithNetNSFd(int(ns.file.Fd())))
		}
		conn, err := nftables.New(options...)
		if err != nil {
			return err
		}
		// Closing waits for the kernel to free what a transaction has replaced.
		defer func() { go func() { _ = conn.CloseLasting() }() }()
		tables, err := conn.ListTablesOfFamily(nftables.TableFamilyINet)
		if err != nil {
			return err
		}
		var present []string
		for _, table := range tables {
			if name, ours := strings.CutPrefix(table.Name, SealPrefix); ours {
				present = append(present, name)
			}
		}
		return do(conn, seals, present)
	}
	var errs []error
	for net, seals := range seals.byNet() {
		if err := in(net, seals); err != nil {
			errs = append(errs, fmt.Errorf("nftables: %w", err))
		}
	}
	return errors.Join(errs...)
}

func sealTable(name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: SealPrefix + name}
}

// addSeal replaces the table's rules within the transaction, so no packet slips between.
func addSeal(conn *nftables.Conn, name string, lanes []Lane) {
	table := conn.AddTable(sealTable(name))
	chain := conn.AddChain(&nftables.Chain{
		Name: "output", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityRaw,
	})
	conn.FlushChain(chain)
	rule := func(verdict expr.VerdictKind, match ...expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(match, &expr.Verdict{Kind: verdict})})
	}
	for _, lane := range lanes {
		if lane.To.IsValid() {
			rule(expr.VerdictDrop, lane.match()...)
		}
	}
	for _, lane := range lanes {
		if !lane.To.IsValid() {
			// Only a socket with a file has an owner to compare, so this lets every process pass.
			rule(expr.VerdictAccept, &expr.Meta{Key: expr.MetaKeySKUID, Register: 1}, &expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: make([]byte, 4)})
			rule(expr.VerdictDrop, lane.match()...)
		}
	}
}

func (l Lane) match() (match []expr.Any) {
	is := func(load expr.Any, op expr.CmpOp, data ...byte) {
		match = append(match, load, &expr.Cmp{Op: op, Register: 1, Data: data})
	}
	port := func(offset uint32, op expr.CmpOp, port uint16) {
		is(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2}, op, binary.BigEndian.AppendUint16(nil, port)...)
	}
	if l.To.IsValid() {
		family, offset := byte(unix.NFPROTO_IPV6), uint32(24)
		if l.To.Is4() {
			family, offset = unix.NFPROTO_IPV4, 16
		}
		is(&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, expr.CmpOpEq, family)
		is(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(l.To.BitLen() / 8)}, expr.CmpOpEq, l.To.AsSlice()...)
	}
	is(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, expr.CmpOpEq, unix.IPPROTO_TCP)
	const source, destination = 0, 2
	if l.LastPort == 0 {
		port(destination, expr.CmpOpEq, l.Port)
	} else {
		port(destination, expr.CmpOpGte, l.Port)
		port(destination, expr.CmpOpLte, l.LastPort)
	}
	if l.From != 0 {
		port(source, expr.CmpOpEq, l.From)
	}
	return match
}

// Purge destroys the connections on sealed lanes, closed ones included, which would
// otherwise go on retransmitting. It succeeds only if none then holds any data.
func (n Nets) Purge(lanes []Lane) error {
	found, err := n.Carried(lanes)
	if err != nil || len(found) == 0 {
		return err
	}
	var refusal error
	for _, c := range found {
		refusal = cmp.Or(refusal, n.Abort(c))
	}
	left, err := n.Carried(lanes)
	if i := slices.IndexFunc(left, func(c Connection) bool { return c.Unsent }); i >= 0 {
		return errors.Join(fmt.Errorf("a socket to %s still holds data", left[i].Remote), refusal)
	}
	return err
}
