package volumes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/outside"
	"github.com/picket-dev/picket/fence/internal/transport"
)

// An ext4 filesystem that has been shut down still has two ways to write.

// drain closes the first. Metadata that the journal has committed waits in the
// device's own cache, which the shutdown does not reach and nothing can drop. Now
// it only repeats the journal; after a release it would undo the next owner's work.
func drain(hostRoot string, id transport.Device) error {
	link, err := os.Readlink(filepath.Join(hostRoot, "sys/dev/block", id.String()))
	if err != nil {
		return err
	}
	device, err := os.Open(filepath.Join(hostRoot, "dev", filepath.Base(link)))
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(device.Fd()), &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK || st.Rdev != unix.Mkdev(id.Major, id.Minor) {
		return fmt.Errorf("%s is not the device %s", device.Name(), id)
	}
	return device.Sync()
}

// drainAnywhere is drain, also for a caller that may not open the device.
func drainAnywhere(hostRoot string, id transport.Device) error {
	if err := drain(hostRoot, id); !errors.Is(err, unix.EPERM) {
		return err
	}
	return drainOutside.Run(hostRoot, id.String())
}

var drainOutside = outside.Define("picket-drain", func(hostRoot, number string) error {
	id, err := transport.ParseDevice(number)
	if err != nil {
		return err
	}
	return drain(hostRoot, id)
})

// writersWait is how long the pods, which are being killed, get to close their files.
const writersWait = 500 * time.Millisecond

// makeReadOnly closes the second: older kernels write the superblock when they
// unmount a writable filesystem, shut down or not. A kernel that refuses to
// remount it leaves nothing more to try.
func makeReadOnly(root int) error {
	config, err := unix.Fspick(root, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return fmt.Errorf("remount read-only: %w", err)
	}
	defer func() { _ = unix.Close(config) }()
	if err = unix.FsconfigSetFlag(config, "ro"); err == nil {
		err = unix.FsconfigReconfigure(config)
	}
	if err == nil || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO) {
		return nil
	}
	return fmt.Errorf("remount read-only: %w", err)
}
