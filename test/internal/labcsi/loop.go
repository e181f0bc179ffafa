package labcsi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Local gives a node a loop device on the disk's file. No cut and no packet filter
// reaches it, as with Fibre Channel or a cloud's disk.
type Local struct{}

// Export has nothing to start.
func (Local) Export(_ context.Context, _ *Driver, disk *Disk) (Connect, error) {
	return directly(disk), nil
}

// loop is a loop device that the kernel frees when its last user lets go.
type loop struct{ device *os.File }

func newLoop(path string) (*loop, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = image.Close() }()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	// Another process may take a free device first.
	for range 10 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if err == nil {
			return &loop{device}, nil
		}
		if _ = device.Close(); !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, errors.New("no loop device stays free")
}

func (l *loop) Source() string { return l.device.Name() }

func (l *loop) Close(context.Context) error {
	var own unix.Stat_t
	if err := unix.Stat(l.device.Name(), &own); err != nil {
		return err
	}
	freeKubeletLoops(own.Rdev)
	if err := l.device.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// freeKubeletLoops detaches the loop devices that a kubelet has stacked on a raw block
// volume to hold it open. They belong to the machine, and so would outlast the node.
func freeKubeletLoops(volume uint64) {
	records, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, record := range records {
		// Asking a device for its status waits for its backing file, so only likely ones are
		// asked. A file reads as "/" once its node's mounts are gone.
		backing, _ := os.ReadFile(record)
		if !strings.Contains(string(backing), "/volumeDevices/") && string(backing) != "/\n" {
			continue
		}
		device, err := os.Open("/dev/" + filepath.Base(filepath.Dir(filepath.Dir(record))))
		if err != nil {
			continue
		}
		if status, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err == nil && status.Rdevice == volume {
			_ = unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0)
		}
		_ = device.Close()
	}
}
