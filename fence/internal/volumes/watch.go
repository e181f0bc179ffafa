package volumes

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// settle folds the burst of mounts that starts a pod into few readings.
	settle = 100 * time.Millisecond
	// pollTick applies only where the kernel's notice cannot be had.
	pollTick = time.Second
)

// watchMounts calls changed when the mount table may have changed, until ctx ends.
func watchMounts(ctx context.Context, mountTable string, changed func()) {
	for ctx.Err() == nil {
		awaitChanges(ctx, mountTable, changed)
		select {
		case <-ctx.Done():
		case <-time.After(pollTick):
			changed()
		}
	}
}

func awaitChanges(ctx context.Context, mountTable string, changed func()) {
	table, err := unix.Open(mountTable, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(table) }()
	var pipe [2]int
	if unix.Pipe2(pipe[:], unix.O_CLOEXEC) != nil {
		return
	}
	defer func() { _ = unix.Close(pipe[0]) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = unix.Close(pipe[1]) })
	for ctx.Err() == nil {
		changed()
		time.Sleep(settle)
		fds := []unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}, {Fd: int32(pipe[0]), Events: unix.POLLIN}}
		_, _ = unix.Poll(fds, -1) // An interrupted wait costs one reading.
	}
}
