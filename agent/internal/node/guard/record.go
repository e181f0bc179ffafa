package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const recordName = "guard.record"

// record is the shared file, mapped.
type record struct {
	*layout
	file *os.File
	mem  []byte
}

// openRecords names the records that this process has open. Closing any
// descriptor of a file drops all of the process's locks on it, so a second open
// must not happen.
var openRecords sync.Map

// openRecord maps the record in dir. One that is damaged or of another version
// is an error while any process uses it, and is otherwise started afresh.
func openRecord(ctx context.Context, dir string, log *slog.Logger) (*record, error) {
	path, err := filepath.Abs(filepath.Join(dir, recordName))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if _, open := openRecords.LoadOrStore(path, struct{}{}); open {
		return nil, fmt.Errorf("%w, in this very process", ErrAgentRunning)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		openRecords.Delete(path)
		return nil, err
	}
	r := &record{file: file}
	if err := r.join(ctx, log); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), r.close())
	}
	return r, nil
}

func (r *record) join(ctx context.Context, log *slog.Logger) error {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	var bootID [40]byte
	copy(bootID[:], id)

	if !await(ctx, exitTime, func() bool { return r.take(setupLock) }) {
		return errors.Join(errors.New("another process keeps it locked"), ctx.Err())
	}
	defer r.drop(setupLock)
	if err := r.mmap(); err != nil {
		return err
	}
	if r.layout, err = parse(r.mem, bootID); err != nil {
		if pid, used := r.holder(userLock); used {
			return fmt.Errorf("%w, and process %d still uses it: stop the picket that it belongs to", err, pid)
		}
		if len(r.mem) > 0 && !errors.Is(err, errOtherBoot) {
			log.Warn("Starting the guard's record afresh", "path", r.file.Name(), "cause", err)
		}
		if err := r.reset(); err != nil {
			return err
		}
		r.layout = format(r.mem, bootID)
	}
	return r.setLock(userLock, unix.F_RDLCK)
}

func (r *record) mmap() error {
	info, err := r.file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	size := int(min(info.Size(), int64(recordSize)+1))
	r.mem, err = unix.Mmap(int(r.file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return os.NewSyscallError("mmap", err)
}

// reset fills the file with real zeros, so that a full tmpfs is an error now and
// not a SIGBUS later.
func (r *record) reset() error {
	if err := errors.Join(r.munmap(), r.file.Truncate(0)); err != nil {
		return err
	}
	if _, err := r.file.WriteAt(make([]byte, recordSize), 0); err != nil {
		return err
	}
	return r.mmap()
}

func (r *record) munmap() error {
	mem := r.mem
	r.mem, r.layout = nil, nil
	if mem == nil {
		return nil
	}
	return unix.Munmap(mem)
}

// close also drops this process's locks.
func (r *record) close() error {
	defer openRecords.Delete(r.file.Name())
	return errors.Join(r.munmap(), r.file.Close())
}
