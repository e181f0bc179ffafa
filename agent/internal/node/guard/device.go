package guard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// device is an open Linux watchdog device.
type device struct {
	path    string
	fd      int
	timeout time.Duration
}

// openDevice starts the timer of the watchdog at the host's path.
func openDevice(hostRoot, path string) (*device, error) {
	full := filepath.Join(hostRoot, path)
	var stat unix.Stat_t
	if err := unix.Stat(full, &stat); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return nil, fmt.Errorf("%s is not a device", path)
	}
	if noWayOut(hostRoot, stat.Rdev) {
		return nil, fmt.Errorf("%s has nowayout set, so stopping picket would reset the machine", path)
	}
	fd, err := unix.Open(full, unix.O_WRONLY|unix.O_CLOEXEC|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%s is in use, perhaps by systemd's RuntimeWatchdogSec: %w", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	d := &device{path: path, fd: fd}
	if _, err := unix.IoctlGetWatchdogInfo(fd); err != nil {
		d.close()
		return nil, fmt.Errorf("%s is not a watchdog: %w", path, err)
	}
	return d, nil
}

// noWayOut asks sysfs, since opening such a device cannot be undone.
func noWayOut(hostRoot string, dev uint64) bool {
	dir := fmt.Sprintf("sys/dev/char/%d:%d", unix.Major(dev), unix.Minor(dev))
	if dev == unix.Mkdev(10, 130) { // /dev/watchdog, the old name of the first one
		dir = "sys/class/watchdog/watchdog0"
	}
	value, _ := os.ReadFile(filepath.Join(hostRoot, dir, "nowayout"))
	return strings.TrimSpace(string(value)) == "1"
}

// configure sets the timeout, and fails unless the device then has one of at most limit.
func (d *device) configure(limit time.Duration) error {
	info, err := unix.IoctlGetWatchdogInfo(d.fd)
	if err != nil {
		return fmt.Errorf("%s: %w", d.path, err)
	}
	if info.Options&unix.WDIOF_MAGICCLOSE == 0 {
		return fmt.Errorf("%s has no magic close, so it would stop when the guard dies", d.path)
	}
	// Drivers round, clamp or refuse. Only what they report afterwards counts.
	_ = unix.IoctlSetPointerInt(d.fd, unix.WDIOC_SETTIMEOUT, int(limit/time.Second))
	seconds, err := unix.IoctlGetUint32(d.fd, unix.WDIOC_GETTIMEOUT)
	if err != nil {
		return fmt.Errorf("%s does not tell its timeout: %w", d.path, err)
	}
	timeout := time.Duration(seconds) * time.Second
	if timeout <= 0 || timeout > limit {
		return fmt.Errorf("%s keeps a timeout of %v when asked for %v", d.path, timeout, limit)
	}
	d.timeout = timeout
	return nil
}

// feed writes a byte, which unlike the keep-alive ioctl every driver takes.
func (d *device) feed() error {
	if _, err := unix.Write(d.fd, []byte{0}); err != nil {
		return fmt.Errorf("feed %s: %w", d.path, err)
	}
	return nil
}

// stop prepares the magic close. The ioctl tells beforehand whether that will
// work: the kernel answers EBUSY under nowayout.
func (d *device) stop() error {
	err := unix.IoctlSetPointerInt(d.fd, unix.WDIOC_SETOPTIONS, unix.WDIOS_DISABLECARD)
	if !errors.Is(err, unix.EBUSY) {
		_, err = unix.Write(d.fd, []byte("V"))
	}
	if err != nil {
		return fmt.Errorf("%s cannot be stopped, so the guard stays to feed it: %w", d.path, err)
	}
	return nil
}

func (d *device) close() { _ = unix.Close(d.fd) }
