package network

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Table is the name of the nftables table, in the inet family, that blocks a paused pod.
const Table = "picket"

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

func blockTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: Table}
}

// Block drops every IP packet that enters or leaves the namespace, however its links
// are attached. It replaces an earlier block in one transaction, so no packet slips between.
func (n *Namespace) Block() error {
	conn, err := nftables.New(nftables.WithNetNSFd(int(n.file.Fd())))
	if err != nil {
		return err
	}
	table := conn.AddTable(blockTable())
	// These two hooks also see what the pod only forwards.
	for _, way := range []struct {
		name string
		hook *nftables.ChainHook
		link expr.MetaKey
	}{
		{"in", nftables.ChainHookPrerouting, expr.MetaKeyIIF},
		{"out", nftables.ChainHookPostrouting, expr.MetaKeyOIF},
	} {
		chain := conn.AddChain(&nftables.Chain{
			Name: way.name, Table: table, Type: nftables.ChainTypeFilter, Hooknum: way.hook, Priority: nftables.ChainPriorityRaw,
		})
		conn.FlushChain(chain)
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: way.link, Register: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: native.AppendUint32(nil, loopbackIndex)},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %q: %w", Table, err)
	}
	return nil
}

// Unblock removes the block, if there is one, whichever process made it.
func (n *Namespace) Unblock() error { return unblock(nftables.WithNetNSFd(int(n.file.Fd()))) }

// UnblockHost removes the table in which release 0.2.0 blocked paused pods on the host.
func UnblockHost() error { return unblock() }

func unblock(options ...nftables.ConnOption) error {
	conn, err := nftables.New(options...)
	if err != nil {
		return err
	}
	// Unlike a deletion, a look-up does not wait for other programs' transactions.
	_, err = conn.ListTableOfFamily(Table, nftables.TableFamilyINet)
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) {
		return nil // A kernel without nftables has no table either.
	}
	if err == nil {
		conn.DelTable(blockTable())
		err = conn.Flush()
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove the nftables table %q: %w", Table, err)
	}
	return nil
}
