package transport

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Pin keeps one mount of a network filesystem in the host's mount table. The kubelet's last
// unmount would take it out of the table and then wait for the sealed server, and nothing
// could name the filesystem any more to fail its queue.
type Pin struct {
	point string
	fd    int
}

// NeedsPin reports whether failing the transport goes through one of its mounts.
func (t Transport) NeedsPin() bool {
	return slices.ContainsFunc(t.Queues, func(q Queue) bool { return q.Kind == NFS || q.Kind == CephFS })
}

// NewPin pins the first of the mount points that leads to the filesystem, without a word
// to its server. It returns nil if none does.
func NewPin(hostRoot string, device Device, points []string) *Pin {
	for _, point := range points {
		fd, err := unix.Open(host(hostRoot).path(point), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		var st unix.Statx_t
		err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
		if err == nil && (Device{st.Dev_major, st.Dev_minor}) == device {
			return &Pin{point, fd}
		}
		_ = unix.Close(fd)
	}
	return nil
}

func (p *Pin) held() bool { return p != nil && p.fd >= 0 }

// Close lets the kubelet unmount. It may be called again, and on a nil Pin.
func (p *Pin) Close() {
	if p.held() {
		_, p.fd = unix.Close(p.fd), -1
	}
}

// force begins a forced unmount, which ends the filesystem's calls and then fails for the pin.
func (p *Pin) force() error {
	return inHostMounts(func() error {
		if err := unix.Unmount(fmt.Sprint("/proc/thread-self/fd/", p.fd), unix.MNT_FORCE); !errors.Is(err, unix.EBUSY) {
			return os.NewSyscallError("umount", err)
		}
		return nil
	})
}

// canForce objects if this process could not force an unmount on the host.
func canForce() error { return inHostMounts(func() error { return nil }) }

// inHostMounts calls do on a thread that has entered the host's mount namespace, and that ends with the call.
func inHostMounts(do func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The first thread cannot end, so it waits here while another does the work.
			defer runtime.UnlockOSThread()
			done <- inHostMounts(do)
			return
		}
		mounts, err := os.Open("/proc/1/ns/mnt")
		if err == nil {
			defer func() { _ = mounts.Close() }()
			err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS))
		}
		if err != nil {
			done <- fmt.Errorf("enter the host's mount namespace, which needs CAP_SYS_CHROOT: %w", err)
			return
		}
		done <- do()
	}()
	return <-done
}
