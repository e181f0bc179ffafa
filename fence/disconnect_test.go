package fence

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

// dial connects from inside the pod.
func (w wired) dial(addr string) (conn net.Conn) {
	w.within(func() (err error) {
		conn, err = (&net.Dialer{KeepAlive: -1, Timeout: 10 * time.Second}).Dial("tcp", addr)
		return err
	})
	w.n.Cleanup(func() { _ = conn.Close() })
	return conn
}

// listen serves inside the pod. No keep-alive helps either end to notice anything.
func (w wired) listen(addr string) (listener net.Listener) {
	w.within(func() (err error) {
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(w.n.Context(), "tcp", addr)
		return err
	})
	w.n.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (n *node) accept(listener net.Listener) net.Conn {
	conn, err := listener.Accept()
	must(n, err)
	n.Cleanup(func() { _ = conn.Close() })
	return conn
}

// read waits for one byte.
func read(conn net.Conn, wait time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func (n *node) send(conn net.Conn) {
	n.Helper()
	_, err := conn.Write([]byte("x"))
	must(n, err)
}

func (n *node) assertSilent(what string, conn net.Conn) {
	n.Helper()
	if err := read(conn, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		n.Fatalf("%s: a read ended with %v", what, err)
	}
}

// track gives a connection a flow, as if a Service had led it to the backend.
func track(t *testing.T, c *conntrack.Conn, local, remote net.Addr, backend netip.Addr, status conntrack.Status) {
	from, to := netip.MustParseAddrPort(local.String()), netip.MustParseAddrPort(remote.String())
	f := conntrack.NewFlow(unix.IPPROTO_TCP, status|conntrack.StatusConfirmed, from.Addr(), to.Addr(), from.Port(), to.Port(), 600, 0)
	f.TupleReply.IP.SourceAddress = backend
	must(t, c.Create(f))
}

func aborted(t *testing.T, conn net.Conn) bool {
	must(t, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	if !errors.Is(err, unix.ECONNABORTED) && !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read ended with %v", err)
	}
	return errors.Is(err, unix.ECONNABORTED)
}

func TestDisconnectResetsOnlyClientsOfTheAddress(t *testing.T) {
	n := newNode(t)
	pod := n.pod().wire(1)
	for _, family := range [][3]string{{pod.v4 + "1", "10.1.0.2", "10.1.0.3"}, {pod.v6 + "1", "fd00::2", "fd00::3"}} {
		c, released, living := flows(t), netip.MustParseAddr(family[1]), netip.MustParseAddr(family[2])
		listener, err := net.Listen("tcp", net.JoinHostPort(family[0], "0"))
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		server := listener.Addr().String()
		connect := func(conn net.Conn, backend netip.Addr, status conntrack.Status) net.Conn {
			track(t, c, conn.LocalAddr(), conn.RemoteAddr(), backend, status)
			return conn
		}
		onHost, err := net.Dial("tcp", server)
		must(t, err)
		t.Cleanup(func() { _ = onHost.Close() })
		connect(onHost, released, conntrack.StatusSeenReply)
		inPod := connect(pod.dial(server), released, conntrack.StatusSeenReply)
		unrelated := connect(pod.dial(server), living, conntrack.StatusSeenReply)
		// This flow has outlived its socket, and a listener has the port now.
		track(t, c, listener.Addr(), unrelated.RemoteAddr(), released, 0)

		deleted, err := Disconnect([]netip.Addr{released})
		must(t, err)
		if deleted != 3 || !aborted(t, onHost) || !aborted(t, inPod) || aborted(t, unrelated) {
			t.Errorf("%v: deleted %d flows of 3, or reset the wrong sockets", released, deleted)
		}

		redialled := connect(pod.dial(server), released, 0)
		ofNextHolder := connect(pod.dial(server), released, conntrack.StatusSeenReply)
		deleted, err = DisconnectUnanswered([]netip.Addr{released})
		must(t, err)
		if deleted != 1 || !aborted(t, redialled) || aborted(t, ofNextHolder) || aborted(t, unrelated) {
			t.Errorf("%v: a later pass deleted %d flows of 1, or reset the wrong sockets", released, deleted)
		}
	}
}
