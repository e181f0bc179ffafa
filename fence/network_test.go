package fence

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"testing"

	"github.com/google/nftables"
	"github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/test/sandbox"
)

// flows is the test's conntrack table, emptied.
func flows(t testing.TB) *conntrack.Conn {
	c, err := conntrack.Dial(nil)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	must(t, c.Flush())
	return c
}

// flow is dialled at dst and answered by backend.
func flow(src, dst, backend string, port uint16) conntrack.Flow {
	f := conntrack.NewFlow(unix.IPPROTO_UDP, 0, netip.MustParseAddr(src), netip.MustParseAddr(dst), port, 53, 600, 0)
	f.TupleReply.IP.SourceAddress = netip.MustParseAddr(backend)
	return f
}

func TestDeleteFlows(t *testing.T) {
	newNode(t)
	for _, addrs := range [][]string{{}, {"10.1.0.2"}, {"10.1.0.2", "10.1.0.99"}, {"fd00::2"}, {"::ffff:10.1.0.2", "fd00::2"}} {
		t.Run(fmt.Sprint(addrs), func(t *testing.T) {
			c := flows(t)
			var list []netip.Addr
			doomed := map[string]bool{}
			for _, a := range addrs {
				list = append(list, netip.MustParseAddr(a))
				doomed[netip.MustParseAddr(a).Unmap().String()] = true
			}
			var deleted, kept []conntrack.Flow
			for _, f := range [][4]string{{"10.1.0.2", "10.1.0.3", "10.2.0.1", "10.96.0.1"}, {"fd00::2", "fd00::3", "fd02::1", "fd96::1"}} {
				client, service := f[2], f[3]
				for i, backend := range f[:2] {
					for port := range uint16(100) {
						port += 1000 * uint16(i+1)
						zoned := flow(client, backend, backend, port+400)
						zoned.Zone = 7
						all := []conntrack.Flow{flow(client, backend, backend, port), flow(client, service, backend, port+200), flow(backend, client, client, port), zoned}
						for _, one := range all {
							must(t, c.Create(one))
						}
						if doomed[backend] {
							deleted = append(deleted, all...)
						} else {
							kept = append(kept, all...)
						}
					}
				}
			}
			count, _, err := network.DeleteFlows(list)
			must(t, err)
			left, err := c.Dump(nil)
			must(t, err)
			if count != len(deleted) || len(left) != len(kept) {
				t.Errorf("deleted %d and left %d, want %d and %d", count, len(left), len(deleted), len(kept))
			}
			for _, f := range kept {
				_, err := c.Get(f)
				must(t, err)
			}
		})
	}
	if _, _, err := network.DeleteFlows([]netip.Addr{{}}); err == nil {
		t.Error("the zero address was accepted")
	}
}

// BenchmarkDeleteFlows deletes 20,000 of 200,000 flows.
func BenchmarkDeleteFlows(b *testing.B) {
	for _, count := range []int{1, 110} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			if !sandbox.Inside() {
				sandbox.Lacks(b, "root")
			}
			var addrs []netip.Addr
			for i := range count {
				addrs = append(addrs, netip.AddrFrom4([4]byte{10, 1, 0, byte(i + 1)}))
			}
			for b.Loop() {
				b.StopTimer()
				c := flows(b)
				for i := range 200_000 {
					backend := "10.3.0.1"
					if i%10 == 0 {
						backend = addrs[i/10%count].String()
					}
					must(b, c.Create(flow(fmt.Sprint("10.2.0.", 1+i/50_000), "10.96.0.1", backend, uint16(1+i%50_000))))
				}
				b.StartTimer()
				if deleted, _, err := network.DeleteFlows(addrs); deleted != 20_000 || err != nil {
					b.Fatal(deleted, err)
				}
			}
		})
	}
}

// wired is a pod's end of a veth pair, with the addresses 10.9.<id>.2 and fd09:<id>::2.
type wired struct {
	*process
	ns     netns.NsHandle
	inside *netlink.Handle
	v4, v6 string
}

func (p *pod) wire(id int) wired {
	n := p.n
	w := wired{process: p.add(n.spawn("write", "", unix.CLONE_NEWNET)).release(), v4: fmt.Sprintf("10.9.%d.", id), v6: fmt.Sprintf("fd09:%d::", id)}
	ns, err := netns.GetFromPid(w.cmd.Process.Pid)
	must(n, err)
	w.ns = ns
	w.inside, err = netlink.NewHandleAt(ns)
	must(n, err)
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("pod", id), MTU: 1500, TxQLen: -1}, PeerName: "eth0", PeerTxQLen: -1, PeerNamespace: netlink.NsFd(ns)}
	must(n, netlink.LinkAdd(veth))
	n.Cleanup(func() { _, _ = netlink.LinkDel(veth), ns.Close(); w.inside.Close() })
	raise(n, &netlink.Handle{}, veth.Name, w.v4+"1/24", w.v6+"1/64")
	raise(n, w.inside, "eth0", w.v4+"2/24", w.v6+"2/64")
	return w
}

// raise sets a link up, and gives it addresses.
func raise(t testing.TB, h *netlink.Handle, name string, addrs ...string) {
	link, err := h.LinkByName(name)
	must(t, err)
	must(t, h.LinkSetUp(link))
	for _, text := range addrs {
		addr, err := netlink.ParseAddr(text)
		must(t, err)
		addr.Flags = unix.IFA_F_NODAD
		must(t, h.AddrAdd(link, addr))
	}
}

// within runs open in the pod's network namespace, where the sockets that it makes then stay.
func (w wired) within(open func() error) {
	w.n.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	must(w.n, err)
	must(w.n, netns.Set(w.ns))
	err = open()
	must(w.n, errors.Join(netns.Set(home), err, home.Close()))
}

// blocked counts the families in which the pod's kernel refuses to send to the host.
func (w wired) blocked() (count int) {
	for _, prefix := range []string{w.v4, w.v6} {
		w.within(func() error {
			conn, err := net.Dial("udp", net.JoinHostPort(prefix+"1", "9"))
			if err != nil {
				return err
			}
			if _, err := conn.Write([]byte("x")); errors.Is(err, unix.EPERM) {
				count++
			}
			return conn.Close()
		})
	}
	return count
}

func (w wired) nftables() *nftables.Conn {
	conn, err := nftables.New(nftables.WithNetNSFd(int(w.ns)))
	must(w.n, err)
	return conn
}

func (w wired) up() bool {
	link, err := w.inside.LinkByName("eth0")
	must(w.n, err)
	return link.Attrs().Flags&net.FlagUp != 0
}

func TestKillCutsOnlyThePodsOwnNetwork(t *testing.T) {
	n := newNode(t)
	c, spared := flows(t), n.pod()
	a, b, hostNetwork := n.pod().wire(1), spared.wire(2), n.pod().writer()
	// The killed pod also claims an address of the host.
	link, err := a.inside.LinkByName("eth0")
	must(t, err)
	must(t, a.inside.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP("10.9.2.1"))}))
	dead := []conntrack.Flow{flow("10.2.0.1", "10.96.0.1", "10.9.1.2", 1), flow("fd09:1::2", "fd02::1", "fd02::1", 2)}
	kept := []conntrack.Flow{flow("10.2.0.1", "10.96.0.1", "10.9.2.2", 3), flow("10.9.2.1", "10.2.0.1", "10.2.0.1", 4)}
	for _, f := range append(dead, kept...) {
		must(t, c.Create(f))
	}

	f := n.fence()
	n.enforce(f, Order{Serial: 1, Pods: map[PodUID]Action{spared.uid: Run}, Others: Kill})
	for _, one := range dead {
		n.await("the flow is deleted", func() bool { _, err := c.Get(one); return err != nil })
	}
	n.await("the host-network pod is dead", hostNetwork.dead)
	must(t, f.Close())
	if a.up() || !b.up() || b.blocked() > 0 {
		t.Errorf("links up: killed %v, spared %v", a.up(), b.up())
	}
	for _, one := range kept {
		_, err := c.Get(one)
		must(t, err)
	}
}
