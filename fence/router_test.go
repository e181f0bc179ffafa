package fence

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

const (
	// servicePort is the port of a router's Service, and serverPort that of the pod behind it.
	servicePort = 30080
	serverPort  = 80
)

func forward() error {
	return errors.Join(sandbox.Write("/proc/sys/net/ipv4/ip_forward", "1"), sandbox.Write("/proc/sys/net/ipv6/conf/all/forwarding", "1"))
}

// serve does what kube-proxy does for a NodePort: it sends a port of the front addresses
// on to the backends, masquerades that traffic, and forwards nothing that is INVALID.
func serve(t testing.TB, conn *nftables.Conn, front, backends [2]string, port uint16) {
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "proxy"})
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) func(...expr.Any) {
		c := conn.AddChain(&nftables.Chain{Name: name, Table: table, Type: kind, Hooknum: hook, Priority: priority})
		return func(exprs ...expr.Any) { conn.AddRule(&nftables.Rule{Table: table, Chain: c, Exprs: exprs}) }
	}
	is := func(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }
	has := func(key expr.CtKey, bit uint32, then expr.Any) []expr.Any {
		mask := binaryutil.NativeEndian.PutUint32(bit)
		return []expr.Any{&expr.Ct{Key: key, Register: 1}, &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: mask, Xor: make([]byte, 4)}, is(mask...), then}
	}
	dnat := chain("dnat", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	for i, family := range []struct{ proto, offset uint32 }{{unix.NFPROTO_IPV4, 16}, {unix.NFPROTO_IPV6, 24}} {
		addr := netip.MustParseAddr(front[i]).AsSlice()
		dnat(
			&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, is(byte(family.proto)),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: family.offset, Len: uint32(len(addr))}, is(addr...),
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, is(unix.IPPROTO_TCP),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, is(binaryutil.BigEndian.PutUint16(servicePort)...),
			&expr.Immediate{Register: 1, Data: netip.MustParseAddr(backends[i]).AsSlice()},
			&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(port)},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: family.proto, RegAddrMin: 1, RegProtoMin: 2},
		)
	}
	const statusDNAT = 1 << 5
	chain("snat", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)(has(expr.CtKeySTATUS, statusDNAT, &expr.Masq{})...)
	chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)(has(expr.CtKeySTATE, expr.CtStateBitINVALID, &expr.Verdict{Kind: expr.VerdictDrop})...)
	must(t, conn.Flush())
}

// addrs are those of the namespace's own end, and gateways those of the other.
func (w wired) addrs() [2]string    { return [2]string{w.v4 + "2", w.v6 + "2"} }
func (w wired) gateways() [2]string { return [2]string{w.v4 + "1", w.v6 + "1"} }

func (w wired) routed() wired {
	for _, gateway := range w.gateways() {
		must(w.n, w.inside.RouteAdd(&netlink.Route{Gw: net.ParseIP(gateway)}))
	}
	return w
}

// machine is a namespace that passes for another machine: no process is in it, so the
// fence takes none of its addresses for this node's.
func (n *node) machine(id int) wired {
	w := n.pod().wire(id)
	must(n, w.cmd.Process.Kill())
	n.await("the namespace has no process", w.dead)
	return w
}

// site is this node with a server in a pod and a NodePort for it, another machine that
// routes and has a Service of its own, and a client behind that.
type site struct {
	n              *node
	pod            *pod
	server         wired
	listeners      []net.Listener // for IPv4 and IPv6
	middle, client wired
}

// site leads the other machine's Service to the NodePort, or straight to the pod.
func (n *node) site(viaNodePort bool) *site {
	flows(n)
	must(n, forward())
	n.Cleanup(n.flushRuleset)
	s := &site{n: n, pod: n.pod(), middle: n.machine(2).routed(), client: n.machine(3)}
	s.server = s.pod.wire(1).routed()
	for _, addr := range s.server.addrs() {
		s.listeners = append(s.listeners, s.server.listen(net.JoinHostPort(addr, fmt.Sprint(serverPort))))
	}

	// The client's cable is moved from this node to the other machine.
	cable, err := netlink.LinkByName("pod3")
	must(n, err)
	must(n, netlink.LinkSetNsFd(cable, int(s.middle.ns)))
	raise(n, s.middle.inside, "pod3", s.client.v4+"1/24", s.client.v6+"1/64")
	s.client.routed()
	s.middle.within(forward)

	serve(n, new(nftables.Conn), s.middle.gateways(), s.server.addrs(), serverPort)
	if viaNodePort {
		serve(n, s.middle.nftables(), s.client.gateways(), s.middle.gateways(), servicePort)
	} else {
		serve(n, s.middle.nftables(), s.client.gateways(), s.server.addrs(), serverPort)
	}
	return s
}

// connect returns the clients' ends of one connection for each address, once data has passed both ways.
func (s *site) connect(from wired, addrs [2]string, port int) (conns []net.Conn) {
	for i, addr := range addrs {
		client := from.dial(net.JoinHostPort(addr, fmt.Sprint(port)))
		server := s.n.accept(s.listeners[i])
		s.n.send(client)
		must(s.n, read(server, 10*time.Second))
		s.n.send(server)
		must(s.n, read(client, 10*time.Second))
		conns = append(conns, client)
	}
	return conns
}

// outsiders are clients on the other machine and behind it.
func (s *site) outsiders() []net.Conn {
	return append(s.connect(s.client, s.client.gateways(), servicePort), s.connect(s.middle, s.middle.gateways(), servicePort)...)
}

func (s *site) serverAddrs() (addrs []netip.Addr) {
	for _, addr := range s.server.addrs() {
		addrs = append(addrs, netip.MustParseAddr(addr))
	}
	return addrs
}

// cut makes the other machine drop what this node sends it, until heal is called.
func (s *site) cut() (heal func()) {
	conn := s.middle.nftables()
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "cut"})
	chain := conn.AddChain(&nftables.Chain{Name: "in", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw})
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte("eth0\x00")}, &expr.Verdict{Kind: expr.VerdictDrop},
	}})
	must(s.n, conn.Flush())
	return func() {
		conn.DelTable(table)
		must(s.n, conn.Flush())
	}
}

// assertEnded requires that each client, which only waits in a read, gets the error in time.
func (n *node) assertEnded(conns []net.Conn, want error, limit time.Duration) {
	n.Helper()
	end := time.Now().Add(limit)
	for _, conn := range conns {
		if err := read(conn, max(time.Until(end), 10*time.Millisecond)); !errors.Is(err, want) {
			n.Fatalf("%v to %v: a read ended with %v, want %v", conn.LocalAddr(), conn.RemoteAddr(), err, want)
		}
	}
}
