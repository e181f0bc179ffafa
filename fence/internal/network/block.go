package network

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Table is the name of picket's nftables table, in the inet family.
const Table = "picket"

// Block drops all packets from and to exactly these addresses, replacing the
// previous set in one transaction. With none, it removes the table.
func Block(addrs []netip.Addr) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: Table}
	if len(addrs) == 0 {
		// A kernel without nftables has no table to remove either.
		if found, _ := conn.ListTableOfFamily(Table, table.Family); found == nil {
			return nil
		}
	}
	// Adding first makes the deletion succeed whether or not the table exists.
	conn.AddTable(table)
	conn.DelTable(table)
	if len(addrs) > 0 {
		if err := addRules(conn, conn.AddTable(table), addrs); err != nil {
			return err
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %q: %w", Table, err)
	}
	return nil
}

// addRules matches sources before any NAT and destinations after it, so that
// traffic through a Service is blocked too.
func addRules(conn *nftables.Conn, table *nftables.Table, addrs []netip.Addr) error {
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{
			Name: name, Table: table, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityRaw,
		})
	}
	from, to := chain("from-paused", nftables.ChainHookPrerouting), chain("to-paused", nftables.ChainHookPostrouting)
	for _, family := range []struct {
		set      string
		proto    byte
		key      nftables.SetDatatype
		src, dst uint32 // offsets in the IP header
	}{
		{"paused4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16},
		{"paused6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24},
	} {
		var elements []nftables.SetElement
		for _, addr := range addrs {
			if key := addr.AsSlice(); len(key) == int(family.key.Bytes) {
				elements = append(elements, nftables.SetElement{Key: key})
			}
		}
		set := &nftables.Set{Table: table, Name: family.set, KeyType: family.key}
		if err := conn.AddSet(set, elements); err != nil {
			return fmt.Errorf("add the set %s: %w", family.set, err)
		}
		for chain, offset := range map[*nftables.Chain]uint32{from: family.src, to: family.dst} {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{family.proto}},
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: family.key.Bytes},
				&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID},
				&expr.Verdict{Kind: expr.VerdictDrop},
			}})
		}
	}
	return nil
}
