package guard

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is a timer on CLOCK_BOOTTIME. Go's own stand still during suspend.
type alarm struct {
	fd   int
	file *os.File
}

func newAlarm(c chan<- struct{}) (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	a := &alarm{fd: fd, file: os.NewFile(uintptr(fd), "timerfd")}
	go func() {
		var count [8]byte
		for {
			if _, err := a.file.Read(count[:]); err != nil {
				return
			}
			wake(c)
		}
	}()
	return a, nil
}

// set replaces the time at which the alarm goes off.
func (a *alarm) set(at time.Duration) error {
	// Zero would switch the timer off.
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(at, 1)))}
	return os.NewSyscallError("timerfd_settime", unix.TimerfdSettime(a.fd, unix.TFD_TIMER_ABSTIME, &spec, nil))
}

func (a *alarm) close() { _ = a.file.Close() }
