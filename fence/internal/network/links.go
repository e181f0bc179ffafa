package network

import (
	"bytes"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// within runs do on a thread that is in the namespace. A nil one is the host's.
func (n *Namespace) within(do func() error) error {
	if n == nil {
		return do()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		back, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		if err = os.NewSyscallError("setns", unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET)); err == nil {
			err = do()
		}
		// A thread that cannot return stays locked, and ends with this goroutine.
		if unix.Setns(int(back.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		_ = back.Close()
		done <- err
	}()
	return <-done
}

// EachLink calls visit, inside the namespace, with the index of each interface but loopback.
// A nil namespace is the host's.
func (n *Namespace) EachLink(visit func(index int) error) error {
	return n.within(func() error {
		links, err := net.Interfaces()
		errs := []error{err}
		for _, link := range links {
			if link.Index != loopbackIndex {
				errs = append(errs, unlessGone(visit(link.Index)))
			}
		}
		return errors.Join(errs...)
	})
}

// EachLink is [Namespace.EachLink] for a namespace that may be gone.
func (n Nets) EachLink(net Net, visit func(index int) error) error {
	ns, err := n.open(net)
	if err != nil {
		return unlessGone(err)
	}
	if ns != nil {
		defer ns.Close()
	}
	return ns.EachLink(visit)
}

// EachUplink calls visit with the index of each of the host's interfaces that has an address of
// more than local scope. That leaves out the far ends of the pods' links.
func EachUplink(visit func(index int) error) error {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	errs := []error{err}
	for _, a := range addrs {
		if a.LinkIndex != loopbackIndex && a.IP.IsGlobalUnicast() {
			errs = append(errs, unlessGone(visit(a.LinkIndex)))
		}
	}
	return errors.Join(errs...)
}

// Cookie names a network namespace. Unlike a Net, it is never used for another.
type Cookie uint64

// CurrentCookie returns that of the calling thread's namespace.
func CurrentCookie() (Cookie, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return Cookie(cookie), errors.Join(os.NewSyscallError("getsockopt", err), unix.Close(fd))
}

func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, errNetGone) {
		return nil
	}
	return err
}

// MakesFrames reports whether the namespace has a tap device or a packet socket.
func (n *Namespace) MakesFrames() (found bool) {
	_ = n.within(func() error { // What cannot be read is not found.
		sockets, _ := os.ReadFile("/proc/thread-self/net/packet")
		links, _ := netlink.LinkList()
		found = bytes.Count(sockets, []byte("\n")) > 1 || slices.ContainsFunc(links, func(l netlink.Link) bool { return l.Type() == "tuntap" })
		return nil
	})
	return found
}
