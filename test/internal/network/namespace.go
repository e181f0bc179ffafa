package network

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/host"
)

// Namespace is a network namespace with no name, so it cannot outlast this process and its hosts.
type Namespace struct{ file *os.File }

func newNamespace() (*Namespace, error) {
	var ns Namespace
	err := host.Within("/proc/thread-self/ns/net", "net", func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("new network namespace: %w", err)
		}
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		if err := netlink.LinkSetUp(lo); err != nil {
			return err
		}
		ns.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return &ns, err
}

// Path names the namespace for other processes.
func (ns *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd()) }

// Do calls f inside the namespace. Goroutines that f starts are outside it.
func (ns *Namespace) Do(f func() error) error {
	raw, err := ns.file.SyscallConn()
	if err != nil {
		return err
	}
	// Control keeps the descriptor from being closed and reused meanwhile.
	if closed := raw.Control(func(fd uintptr) {
		err = host.Within(fmt.Sprintf("/proc/self/fd/%d", fd), "net", f)
	}); closed != nil {
		return closed
	}
	return err
}

// Dial connects from inside the namespace to a literal address and port.
func (ns *Namespace) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	h, _, err := net.SplitHostPort(addr)
	// A name would be resolved and dialled on other threads, in the machine's own network.
	if err != nil || net.ParseIP(h) == nil {
		return nil, fmt.Errorf("%q is not an IP address and port", addr)
	}
	err = ns.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Listen opens a TCP port inside the namespace.
func (ns *Namespace) Listen(addr string) (l net.Listener, err error) {
	err = ns.Do(func() error {
		l, err = net.Listen("tcp", addr)
		return err
	})
	return l, err
}

// Close lets go of the namespace.
func (ns *Namespace) Close() error { return ns.file.Close() }
