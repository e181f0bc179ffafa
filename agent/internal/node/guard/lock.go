package guard

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lock is a byte of the record's file, locked with a POSIX lock. The kernel
// names the holder in the asker's PID namespace, so no stored PID is ever
// trusted. The numbers are the same in every version of the record.
type lock int64

const (
	// setupLock is held while checking or formatting the record.
	setupLock lock = iota
	// userLock is shared by all who have the record mapped.
	userLock
	// claimLock is held by the real agent, from before it gets agentLock.
	claimLock
	// agentLock is held by the node's one agent, real or stand-in.
	agentLock
	firstGuardLock
)

func guardLock(seat int) lock { return firstGuardLock + lock(seat) }

// doorbell asks a lock's holder to look at the record now. A Go program that
// does not listen for it ignores it.
const doorbell = unix.SIGUSR1

func (r *record) setLock(l lock, kind int16) error {
	return os.NewSyscallError("fcntl", unix.FcntlFlock(r.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind, Start: int64(l), Len: 1}))
}

func (r *record) take(l lock) bool { return r.setLock(l, unix.F_WRLCK) == nil }

func (r *record) drop(l lock) { _ = r.setLock(l, unix.F_UNLCK) }

// holder tells which other process holds l. The PID is 0 if this process cannot see it.
func (r *record) holder(l lock) (pid int, held bool) {
	query := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(l), Len: 1}
	if unix.FcntlFlock(r.file.Fd(), unix.F_GETLK, &query) != nil || query.Type == unix.F_UNLCK {
		return 0, false
	}
	return int(query.Pid), true
}

func (r *record) held(l lock) bool {
	_, held := r.holder(l)
	return held
}

// find returns the holder of l, or nil. The caller must close it.
func (r *record) find(l lock) *process {
	pid, _ := r.holder(l)
	p := findProcess(pid)
	// Asking again proves that the PID was not reused in between.
	if again, _ := r.holder(l); again != pid {
		p.close()
		return nil
	}
	return p
}

// signal sends sig to the holder of l, if there is one.
func (r *record) signal(l lock, sig unix.Signal) {
	p := r.find(l)
	p.signal(sig)
	p.close()
}

func (r *record) ringGuards() {
	for seat := range guardSeats {
		r.signal(guardLock(seat), doorbell)
	}
}

// await polls done until it is true, and gives up after limit or with ctx.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for end := time.Now().Add(limit); !done(); time.Sleep(2 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(end) {
			return false
		}
	}
	return true
}
