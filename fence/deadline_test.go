package fence

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// send is a process that ends at the first call that fails.
func send(network, addr string) error {
	conn, err := net.Dial(network, addr)
	for tick := time.NewTicker(2 * time.Millisecond); err == nil; <-tick.C {
		_, err = io.WriteString(conn, dirtyMark)
	}
	return err
}

// sender is a process on the host's network, and a count of the bytes that have come from it.
type sender struct {
	*process
	heard, ended atomic.Int64
}

func (s *sender) Write(p []byte) (int, error) {
	s.heard.Add(int64(len(p)))
	return len(p), nil
}

// sender starts one in the pod, or outside all pods if that is nil.
func (n *node) sender(p *pod, network, host string) *sender {
	s, addr := &sender{}, net.JoinHostPort(host, "0")
	hear := func(from io.Reader) {
		_, _ = io.Copy(s, from)
		s.ended.Add(1)
	}
	if network == "udp" {
		conn, err := net.ListenPacket(network, addr)
		must(n, err)
		n.Cleanup(func() { _ = conn.Close() })
		s.process = n.spawn(network, conn.LocalAddr().String(), 0)
		go hear(conn.(*net.UDPConn))
	} else {
		listener, err := net.Listen(network, addr)
		must(n, err)
		n.Cleanup(func() { _ = listener.Close() })
		s.process = n.spawn(network, listener.Addr().String(), 0)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				hear(conn)
				_ = conn.Close()
			}
		}()
	}
	if p != nil {
		p.add(s.process)
	}
	s.release()
	return s.awaitHeard()
}

func (s *sender) awaitHeard() *sender {
	s.n.Helper()
	before := s.heard.Load()
	s.n.await("the process is heard", func() bool { return s.heard.Load() > before+int64(10*len(dirtyMark)) })
	return s
}

func (s *sender) assertUnheard() {
	s.n.Helper()
	s.n.clock.awaitWrites(20)
	before := s.heard.Load()
	if s.n.clock.awaitWrites(50); s.heard.Load() != before {
		s.n.Fatal("a packet has passed the deadline")
	}
}

func newGatedNode(t *testing.T) *node {
	n := newNodeOf(t, true, true)
	n.cfg.Deadline = true
	loopback, err := netlink.LinkByName("lo")
	must(t, err)
	must(t, netlink.LinkSetUp(loopback))
	t.Cleanup(func() { must(t, RemoveDeadline(n.cfg.HostRoot)) })
	return n
}

// deadline belongs to a Fence that knows the pods.
func (n *node) deadline(pods int) *Deadline {
	f := n.fence()
	n.enforce(f, Order{Serial: 1})
	n.await("the pods are known", func() bool { g := f.ground.Load(); return g != nil && len(g.pods) == pods })
	d := f.Deadline()
	n.Cleanup(d.Close)
	return d
}

func TestTheKernelKeepsTheDeadlineAlone(t *testing.T) {
	n := newGatedNode(t)
	held, exempt := n.pod(), n.pod()
	silenced := []*sender{n.sender(held, "udp", "127.0.0.1"), n.sender(held, "udp", "::1"), n.sender(held, "tcp", "127.0.0.1"), n.sender(held, "tcp", "::1")}
	spared := []*sender{n.sender(exempt, "udp", "127.0.0.1"), n.sender(n.pod().nameAs("picket-system"), "tcp", "::1"), n.sender(nil, "udp", "::1")}
	permit := Permit{Until: bootTime() + 2*time.Second, Serial: 1, OnExpiry: Order{Serial: 2, Others: Pause, Pods: map[PodUID]Action{exempt.uid: Run}}}
	first := n.deadline(3)
	first.Keep(permit)
	must(t, first.Problem())
	first.Close()
	silenced = append(silenced, n.sender(n.pod(), "udp", "127.0.0.1"))

	n.await("the deadline passes", func() bool { return bootTime() > permit.Until })
	for _, s := range silenced {
		s.assertUnheard()
	}
	for _, s := range spared {
		s.awaitHeard()
	}
	// A connection that took the drops for congestion would be given up after 8 s.
	n.await("a blackout has passed", func() bool { return bootTime() > permit.Until+10*time.Second })

	// Had a call failed meanwhile, its process would have ended.
	second := n.deadline(4)
	permit.Until = bootTime() + time.Hour
	second.Keep(permit)
	for _, s := range silenced {
		s.awaitHeard()
	}
	permit.Until = 0
	second.Keep(permit)
	silenced[0].assertUnheard()
	must(t, RemoveDeadline(n.cfg.HostRoot))
	silenced[0].awaitHeard()
}

func TestADeadPodsLastWordsDoNotOutliveTheDeadline(t *testing.T) {
	n := newGatedNode(t)
	p := n.pod()
	s := n.sender(p, "tcp", "127.0.0.1")
	d, permit := n.deadline(1), Permit{Serial: 1, OnExpiry: Order{Serial: 2, Others: Kill}}
	d.Keep(permit)
	s.assertUnheard()
	before := s.heard.Load()
	must(t, s.cmd.Process.Kill())
	n.await("the pod is empty, as a fence verifies before it ends", func() bool { return !d.unified.Populated(p.path) })

	permit.Until = bootTime() + time.Hour
	d.Keep(permit)
	n.await("its peer sees the end", func() bool { return s.ended.Load() > 0 })
	if late := s.heard.Load() - before; late > 0 {
		t.Errorf("%d bytes have arrived from a dead pod", late)
	}
}

func TestAHostWithoutCgroupV2SaysThatItHasNoDeadline(t *testing.T) {
	n := newNode(t)
	n.cfg.HostRoot = t.TempDir()
	d := n.fence().Deadline()
	defer d.Close()
	d.Keep(Permit{})
	if d.Problem() == nil {
		t.Error("no problem is reported")
	}
}
