package transport

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/proc"
)

const fuseDevice = "/dev/fuse"

func isFUSE(m *mountinfo.Info) bool {
	return m.FSType == "fuse" || strings.HasPrefix(m.FSType, "fuse.")
}

// findFUSEHolders lists the descriptors by which each process serves FUSE filesystems.
func findFUSEHolders() map[int][]int {
	holders := map[int][]int{}
	for _, pid := range proc.All() {
		for fd, target := range proc.Files(pid) {
			if target == fuseDevice {
				holders[pid] = append(holders[pid], fd)
			}
		}
	}
	return holders
}

// privateFUSEMount finds the FUSE filesystem that holds a file in some client's mount namespace.
func (t *Tracer) privateFUSEMount(file string) (found *mountinfo.Info) {
	for pid := range t.fuseHolders() {
		mounts, _ := ReadMounts(proc.Path(pid, "mountinfo")) // A process that is gone serves nothing.
		if m := mountOf(mounts, file); m != nil && isFUSE(m) {
			if found != nil && found.Minor != m.Minor {
				return nil
			}
			found = m
		}
	}
	return found
}

// image is the file of a loop device, and the mount that holds it.
type image struct{ point, file string }

// listWait is how long a client gets to list its one folder.
const listWait = 2 * time.Second

func (t *Tracer) confirmFUSE(q Queue, shown image) (found Transport, err error) {
	device, err := ParseDevice(q.Name)
	if err == nil {
		found.Clients, err = t.fuseClients(device)
	}
	if err != nil || shown == (image{}) {
		return found, err
	}
	alone := make(chan bool, 1)
	go func() {
		alone <- shown.file == shown.point || path.Dir(shown.file) == shown.point && len(t.host.list(shown.point, "*")) == 1
	}()
	select {
	case owned := <-alone:
		if owned {
			found.Owns = []Device{device}
		}
		return found, nil
	case <-time.After(listWait):
		return found, fmt.Errorf("the content of %s %w", shown.point, ErrUnseen)
	}
}

// fuseClients finds the processes that serve a FUSE filesystem.
func (t *Tracer) fuseClients(device Device) ([]proc.Process, error) {
	var serving []int
	holders := t.fuseHolders()
	for _, pid := range slices.Sorted(maps.Keys(holders)) {
		if slices.ContainsFunc(holders[pid], func(fd int) bool { return slices.Contains(served(pid, fd), device) }) {
			serving = append(serving, pid)
		}
	}
	if clients := family(serving...); len(clients) > 0 {
		return clients, nil
	}
	return nil, fmt.Errorf("the process that serves its FUSE filesystem %w", ErrUnseen)
}

// served asks the kernel which filesystem a descriptor belongs to. An older one does not say,
// and then the answer is the FUSE filesystems that the process names on its command line.
func served(pid, fd int) []Device {
	process := host(proc.Path(pid, ""))
	if _, rest, says := strings.Cut(process.read("fdinfo", strconv.Itoa(fd)), "fuse_connection:"); says {
		var device Device
		_, _ = fmt.Sscan(rest, &device.Minor) // The kernel writes a number here.
		return []Device{device}
	}
	mounts, _ := ReadMounts(process.path("mountinfo")) // A process that is gone serves nothing.
	return namedMounts(process.read("cmdline"), mounts)
}

// namedMounts accepts a path in a filesystem as well, since some clients are given a file to show.
func namedMounts(commandLine string, mounts []*mountinfo.Info) (named []Device) {
	for word := range strings.FieldsFuncSeq(commandLine, func(r rune) bool { return r == 0 || r == ' ' || r == '=' }) {
		if m := mountOf(mounts, word); m != nil && isFUSE(m) {
			named = append(named, Device{uint32(m.Major), uint32(m.Minor)})
		}
	}
	return named
}

// anyUnknownFUSEClient reports whether some process may serve any filesystem. If none does, a
// filesystem whose client has ended is dead, as the kernel aborts it with the last descriptor.
func (t *Tracer) anyUnknownFUSEClient() bool {
	for pid, fds := range t.fuseHolders() {
		if slices.ContainsFunc(fds, func(fd int) bool { return len(served(pid, fd)) == 0 }) {
			return true
		}
	}
	return false
}

// WithClients adds the processes behind the FUSE filesystems of a transport that is only
// to be compared with others, as far as they can be found.
func (t *Tracer) WithClients(found Transport) Transport {
	for _, q := range found.Queues {
		if q.Kind == FUSE {
			more, _ := t.confirmFUSE(q, image{})
			found = found.With(more)
		}
	}
	return found
}

// failFUSE aborts the connection, so that no successor of the client can take the waiting
// requests over. It uses a mount of the control filesystem that no other process sees.
func (h host) failFUSE(q Queue) error {
	device, err := ParseDevice(q.Name)
	if err != nil || !h.exists(q.Object) {
		return err
	}
	config, err := unix.Fsopen("fusectl", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fsopen", err)
	}
	defer func() { _ = unix.Close(config) }()
	if err := unix.FsconfigCreate(config); err != nil {
		return os.NewSyscallError("fsconfig", err)
	}
	control, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fsmount", err)
	}
	defer func() { _ = unix.Close(control) }()
	err = host(fmt.Sprint("/proc/self/fd/", control)).write("1", fmt.Sprint(device.Minor), "abort")
	if os.IsNotExist(err) {
		return nil // It has been unmounted meanwhile.
	}
	return err
}
