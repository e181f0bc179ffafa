package volumes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/transport"
)

const (
	// shutdownIoctl is EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN, on amd64 and arm64.
	shutdownIoctl = 0x8004587d
	// noFlush writes neither data nor the journal.
	noFlush = 2
)

// shutdown is the latest attempt on one filesystem.
type shutdown struct {
	*attempt
	record spentRecord
	// saveErr may be read once the attempt has ended.
	saveErr error
}

// shutDown deals with the volumes that no seal reaches. A pod stays present and spent while
// its dead filesystem is mounted anywhere, because a new mount of the device would get the same dead one.
func (r *round) shutDown(records map[string]spentRecord) {
	for key, f := range r.findings {
		if !f.Direct || f.ReadOnly || !r.orders.some(f.Pods, Fate.stopped) {
			continue
		}
		objection := r.objection(f)
		if objection == "" && f.failsHost {
			objection = "the host has mounted it too"
		}
		if objection != "" {
			r.unsafe(f, objection)
			continue
		}
		fs := r.table.byKey[key]
		if fs == nil {
			continue // Its unmount writes what is left to a disk that no cut has reached.
		}
		switch s := r.startShutdown(fs, f.Pods); {
		case !s.ended():
			r.unsafe(f, errUnfinished.Error())
		case s.err != nil:
			r.unsafe(f, s.err.Error())
		case s.saveErr != nil:
			r.result.Problems = append(r.result.Problems, fmt.Sprintf("volume %s is shut down, but a restart would forget it: %v", f.Name, s.saveErr))
		}
	}
	for key, s := range r.shutdowns {
		records[key] = s.record
	}
	for key, record := range records {
		if fs := record.mountedAs(r.cfg.HostRoot, r.table); fs != nil {
			r.result.Spent = slices.Concat(r.result.Spent, record.Pods, fs.pods)
		} else if r.active {
			delete(r.shutdowns, key)
			r.files.remove(spentRecords, key)
		}
	}
}

func (r *round) startShutdown(fs *filesystem, pods []string) *shutdown {
	hostRoot, folder := r.cfg.HostRoot, r.files
	s := &shutdown{record: spentRecord{versioned{recordVersion}, fs.id, instance(hostRoot, fs), pods}}
	if last := r.shutdowns[s.record.key()]; last != nil && !last.retryDue(retryAfter) {
		return last
	}
	r.shutdowns[s.record.key()] = s
	s.attempt = r.try(func() error {
		s.saveErr = folder.save(spentRecords, s.record.key(), s.record)
		if err := shutDown(hostRoot, fs); !vanished(hostRoot, fs.id) {
			return err
		}
		return nil
	})
	return s
}

// vanished reports whether a device has been removed, and so fails every write.
func vanished(hostRoot string, id transport.Device) bool {
	_, err := os.Lstat(filepath.Join(hostRoot, "sys/dev/block", id.String()))
	_, noSysfs := os.Stat(filepath.Join(hostRoot, "sys/dev/block"))
	return os.IsNotExist(err) && noSysfs == nil
}

// shutDown is idempotent. It can hang with the device.
func shutDown(hostRoot string, fs *filesystem) error {
	var errs []error
	for _, point := range fs.points {
		err := shutDownAt(hostRoot, point, fs)
		if err == nil {
			return nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", point, err))
	}
	return errors.Join(errs...)
}

func shutDownAt(hostRoot, point string, fs *filesystem) error {
	pin, err := unix.Open(filepath.Join(hostRoot, point), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pin) }()
	var st unix.Stat_t
	if err := unix.Fstat(pin, &st); fs.kind() == "xfs" && errors.Is(err, unix.EIO) {
		return nil // This is how xfs answers once it is shut down.
	} else if err != nil {
		return err
	}
	// Had the volume just been unmounted, the path would lead to the host's disk.
	if st.Dev != unix.Mkdev(fs.id.Major, fs.id.Minor) {
		return errors.New("another filesystem is mounted there")
	}
	fd, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", pin), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.IoctlSetPointerInt(fd, shutdownIoctl, noFlush); err != nil || fs.kind() != "ext4" {
		return err
	}
	// This order matters: a read-only filesystem is not looked at again.
	if err := drainAnywhere(hostRoot, fs.id); err != nil {
		return fmt.Errorf("write out committed metadata: %w", err)
	}
	for end := time.Now().Add(writersWait); ; time.Sleep(10 * time.Millisecond) {
		if err := makeReadOnly(pin); !errors.Is(err, unix.EBUSY) || time.Now().After(end) {
			return err
		}
	}
}
