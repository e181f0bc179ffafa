package fence

import (
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
)

func (n *node) assertNoTables(conn *nftables.Conn) {
	n.Helper()
	if tables, err := conn.ListTables(); len(tables) > 0 || err != nil {
		n.Errorf("tables left: %v, %v", tables, err)
	}
}

func pausing(serial uint64, p *pod) Order {
	return Order{Serial: serial, Pods: map[PodUID]Action{p.uid: Pause}}
}

func TestPauseBlocksUntilAnyProcessResumes(t *testing.T) {
	eachLayout(t, func(n *node) {
		paused, hostNetwork := n.pod(), n.pod()
		hostNetwork.writer()
		a, b, first := paused.wire(1), n.pod().wire(2), n.fence()
		n.enforce(first, Order{Serial: 1, Pods: map[PodUID]Action{paused.uid: Pause, hostNetwork.uid: Pause}})
		if a.blocked() != 2 {
			n.Error("the pause was verified before the block")
		}
		must(n, first.Close())
		if !a.up() || a.blocked() != 2 || b.blocked() != 0 {
			n.Error("the pause cut a link, ended with its process, or hit another pod")
		}
		n.assertNoTables(new(nftables.Conn))

		n.fence().Enforce(Order{Serial: 2})
		n.await("the pod is thawed", func() bool { return !paused.frozen() })
		n.assertNoTables(a.nftables())
		a.awaitWrites(3)
	})
}

func TestAKilledPodKeepsNoBlock(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w, f := p.wire(1), n.fence()
	n.enforce(f, pausing(1, p))
	n.enforce(f, Order{Serial: 2, Pods: map[PodUID]Action{p.uid: Kill}})
	n.await("the block is gone", func() bool {
		tables, err := w.nftables().ListTables()
		return err == nil && len(tables) == 0
	})
	if w.up() {
		t.Error("the block went while the link was up")
	}
}

// The two pods are joined by a link that no hook of the host sees, as with macvlan or SR-IOV.
func TestPauseHoldsDataThatBypassesTheHostAndKeepsConnections(t *testing.T) {
	n := newNode(t)
	paused := n.pod()
	a, b, f := paused.wire(1), n.pod().wire(2), n.fence()
	must(t, a.inside.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "net1", MTU: 1500, TxQLen: -1}, PeerName: "net1", PeerTxQLen: -1, PeerNamespace: netlink.NsFd(b.ns)}))
	raise(t, a.inside, "net1", "10.7.0.1/24", "fd07::1/64")
	raise(t, b.inside, "net1", "10.7.0.2/24", "fd07::2/64")
	raise(t, a.inside, "lo")
	var ends [][2]net.Conn
	for _, addr := range []string{"10.7.0.2:80", "[fd07::2]:80"} {
		listener := b.listen(addr)
		ends = append(ends, [2]net.Conn{a.dial(addr), n.accept(listener)})
	}
	inner := a.listen("127.0.0.1:80")

	n.enforce(f, pausing(1, paused))
	for _, pair := range ends {
		n.send(pair[0])
		n.send(pair[1])
		n.assertSilent("into a paused pod", pair[0])
		n.assertSilent("out of a paused pod", pair[1])
	}
	n.send(a.dial("127.0.0.1:80"))
	must(t, read(n.accept(inner), 10*time.Second))

	n.enforce(f, Order{Serial: 2})
	for _, pair := range ends {
		must(t, read(pair[0], 20*time.Second))
		must(t, read(pair[1], 20*time.Second))
	}
}

func TestPauseToKillLeavesNoGap(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w, f := p.wire(1), n.fence()
	host, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(w.v4 + "1")})
	must(t, err)
	t.Cleanup(func() { _ = host.Close() })
	var sender net.Conn
	w.within(func() (err error) { sender, err = net.Dial("udp", host.LocalAddr().String()); return err })
	n.send(sender)
	must(t, read(host, 10*time.Second))

	n.enforce(f, pausing(1, p))
	var sending sync.WaitGroup
	done := make(chan struct{})
	sending.Go(func() {
		for !closed(done) {
			_, _ = sender.Write([]byte("x"))
		}
	})
	defer func() { close(done); sending.Wait(); _ = sender.Close() }()
	n.enforce(f, Order{Serial: 2, Others: Kill})
	n.await("the link is down", func() bool { return !w.up() })
	n.enforce(f, Order{Serial: 3})
	n.assertSilent("from a killed pod", host)
}

func TestPauseKillsAPodThatCannotBeBlocked(t *testing.T) {
	eachLayout(t, func(n *node) {
		p, other := n.pod(), n.pod()
		w, spared, f := p.wire(1), other.wire(2), n.fence()
		// The kernel refuses to move a chain to another hook.
		conn := w.nftables()
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: network.Table})
		conn.AddChain(&nftables.Chain{Name: "in", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter})
		must(n, conn.Flush())

		if r := n.enforce(f, Order{Serial: 1, Others: Pause}); !mentions("could not be blocked")(r) {
			n.Errorf("report: %+v", r)
		}
		n.await("the pod is dead and cut", func() bool { return w.dead() && !w.up() })
		n.enforce(f, Order{Serial: 2})
		spared.awaitWrites(3)
		p.writer()
	})
}

func TestPauseAndRunInQuickSuccessionEndAsOrdered(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w, f := p.wire(1), n.fence()
	n.enforce(f, pausing(1, p))
	// The cutter gets the jobs faster than Enforce would hand them over.
	h := func() *hold { f.mu.Lock(); defer f.mu.Unlock(); return f.holds[p.path] }()
	must(t, f.Close())
	c := n.fence().cutter
	for round := range 20 {
		var last *netJob
		for i := range 5 + round%2 {
			last = newNetJob(h.pod, Action(i%2), func() {})
			if <-last.found; last.ns == nil {
				t.Fatalf("round %d found no namespace among the processes %v: %v", round, h.pod.Mains(), last.err)
			}
			c.update([]*netJob{last}, false)
		}
		<-last.done
		if must(t, last.err); (w.blocked() == 2) != (last.action == Pause) {
			t.Fatalf("round %d ended with action %d, and %d families blocked", round, last.action, w.blocked())
		}
	}
}

func TestPauseIsMadeAgainAfterAnotherProcessLiftsIt(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w, guard := p.wire(1), n.fence()
	n.enforce(guard, pausing(1, p))
	stale := n.fence()
	stale.Enforce(Order{Serial: 1})
	must(t, stale.Close())
	n.await("the pod is frozen and blocked", func() bool { return p.frozen() && w.blocked() == 2 })

	// This is what a process leaves that dies between the unblock and the thaw.
	conn := w.nftables()
	conn.FlushRuleset()
	must(t, conn.Flush())
	n.await("the block is back", func() bool { return w.blocked() == 2 })
}

func TestPauseIsNotLiftedWhileTheSearchHangs(t *testing.T) {
	n := newNode(t)
	p := n.pod()
	w, f := p.wire(1), n.fence()
	n.enforce(f, pausing(1, p))
	must(t, f.Close())

	// A pipe in place of the process's stat file hangs the first reader, as a task in execve would.
	stat, pipe := fmt.Sprintf("/proc/%d/stat", w.cmd.Process.Pid), "/var/lib/pipe"
	content, err := os.ReadFile(stat)
	must(t, err)
	must(t, unix.Mkfifo(pipe, 0o600))
	writer, err := os.OpenFile(pipe, os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { _, _ = writer.Close(), unix.Unmount(stat, unix.MNT_DETACH) })
	f = n.fence()
	must(t, unix.Mount(pipe, stat, "", unix.MS_BIND, ""))
	f.Enforce(Order{Serial: 2})
	must(t, unix.Unmount(stat, unix.MNT_DETACH))
	f.Enforce(Order{Serial: 3})
	if w.assertStill(); !p.frozen() || w.blocked() != 2 || !mentions("may still be blocked")(f.Report()) {
		t.Errorf("frozen %v, blocked %d, report %+v", p.frozen(), w.blocked(), f.Report())
	}

	for range 8 { // Other readers may have opened the pipe too.
		_, err = writer.Write(content)
		must(t, err)
	}
	must(t, writer.Close())
	w.awaitWrites(3)
	n.assertNoTables(w.nftables())
}

func TestFirstOrderRemovesTheHostsTable(t *testing.T) {
	n := newNode(t)
	conn := new(nftables.Conn)
	conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: network.Table})
	must(t, conn.Flush())
	f := n.fence()
	f.Enforce(Order{Serial: 1})
	must(t, f.Close())
	n.assertNoTables(conn)
}

// BenchmarkPause times a pause of 110 pods, and their resumption.
func BenchmarkPause(b *testing.B) {
	n := newNode(b)
	f := n.fence()
	var pods []*pod
	for range 110 {
		p := n.pod().nameAs("default")
		p.add(n.spawn("write", "", unix.CLONE_NEWNET))
		pods = append(pods, p)
	}
	var verified, resumed time.Duration
	for b.Loop() {
		began := time.Now()
		n.enforce(f, Order{Serial: 1, Others: Pause})
		verified += time.Since(began)
		began = time.Now()
		f.Enforce(Order{Serial: 2})
		for _, p := range pods {
			n.await("the pod is thawed", func() bool { return !p.frozen() })
		}
		resumed += time.Since(began)
	}
	b.ReportMetric(verified.Seconds()*1000/float64(b.N), "ms/verified")
	b.ReportMetric(resumed.Seconds()*1000/float64(b.N), "ms/resumed")
}
