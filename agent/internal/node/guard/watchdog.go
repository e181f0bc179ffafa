package guard

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// watchdog runs the hardware watchdog. Opening the device, setting its timeout
// and closing it all restart its timer, so they too happen only when it is safe
// to feed it.
type watchdog struct {
	opts   Options
	rec    *layout
	device *device
	// refused is set while the open device is only fed because it cannot be stopped.
	refused bool
	// failingSince and retryAt pace the attempts on a device that does not open.
	failingSince, retryAt time.Duration
}

func (w *watchdog) open() bool { return w.device != nil }

// running reports whether the machine would reset with no guard to feed it.
func (w *watchdog) running() bool { return w.open() || w.rec.watchdog.get() != "" }

// turn starts, feeds or stops the device. It returns true to be called again
// soon, while the previous guard is still letting go of it.
func (w *watchdog) turn(inDemand, safe func() bool) (busy bool) {
	if !w.running() && (w.opts.WatchdogDevice == "" || !inDemand()) {
		return false
	}
	if !w.open() && safe() {
		busy = w.start()
	}
	if !w.open() {
		return busy
	}
	if !safe() {
		return false
	}
	if err := w.device.feed(); err != nil {
		w.complain(err)
	}
	switch {
	case w.refused || w.device.path != w.opts.WatchdogDevice:
		w.stop()
	case !inDemand():
		// As in guard.retire: an agent that has just seen a timeout is seen here.
		w.rec.watchdogTimeout.set(0)
		if !inDemand() {
			w.stop()
		}
	default:
		w.rec.watchdogTimeout.set(w.device.timeout)
	}
	return false
}

// start opens the device that an earlier guard left running, or else the configured one.
func (w *watchdog) start() (busy bool) {
	now := boottime.Now()
	if now < w.retryAt {
		return false
	}
	path := w.rec.watchdog.get()
	inherited := path != ""
	if !inherited {
		path = w.opts.WatchdogDevice
	}
	// Noted first, so that a successor knows of it if this guard dies right here.
	w.rec.watchdog.set(path)
	d, err := openDevice(w.opts.HostRoot, path)
	if err != nil {
		if w.failingSince == 0 {
			w.failingSince = now
		}
		if inherited && errors.Is(err, unix.EBUSY) && now-w.failingSince < exitTime {
			return true
		}
		w.complain(err)
		w.rec.watchdogTimeout.set(0)
		if !inherited || errors.Is(err, unix.ENOENT) {
			w.rec.watchdog.set("")
			w.retryAt = now + 5*time.Second
		}
		return false
	}
	w.device, w.failingSince, w.refused = d, 0, false
	if path != w.opts.WatchdogDevice {
		return false
	}
	if err := d.configure(w.opts.WatchdogTimeout); err != nil {
		w.complain(err)
		w.refused, w.retryAt = true, now+time.Minute
		return false
	}
	w.rec.problem.set("")
	w.opts.Logger.Info("The watchdog is running", "device", path, "timeout", d.timeout)
	return false
}

// stop stops the timer and closes the device. One that will not stop stays open, to be fed.
func (w *watchdog) stop() {
	if !w.open() {
		return
	}
	w.rec.watchdogTimeout.set(0)
	if err := w.device.stop(); err != nil {
		if !w.refused {
			w.complain(err)
		}
		return
	}
	w.opts.Logger.Info("Stopped the watchdog", "device", w.device.path)
	w.rec.watchdog.set("")
	w.abandon()
}

// abandon closes the device, whose timer runs on unless it was stopped.
func (w *watchdog) abandon() {
	if w.open() {
		w.device.close()
		w.device = nil
	}
}

func (w *watchdog) complain(err error) {
	if w.rec.problem.get() != err.Error() {
		w.rec.problem.set(err.Error())
		w.opts.Logger.Error("The watchdog cannot be used", "error", err)
	}
}
