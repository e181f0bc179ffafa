package transport

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/outside"
)

// A multipath device holds requests while it has no path, and multipathd gives it new
// paths when they appear. So it is empty only once it has failed what it held, and
// nothing has it open any more.

func (t *Tracer) multipath(dir string) Transport {
	return Transport{Queues: []Queue{{Kind: Multipath, Object: t.host.object(dir), Name: t.host.read(dir, "dev"), Lingers: true}}}
}

func (h host) failMultipath(q Queue) error {
	if !h.exists(q.Object) {
		return nil
	}
	return errors.Join(endQueueing.Run(string(h), q.Name), h.idle(q.Object.Path))
}

var endQueueing = outside.Define("picket-multipath", func(hostRoot, number string) error {
	device, err := ParseDevice(number)
	if err != nil {
		return err
	}
	control, err := os.OpenFile(host(hostRoot).path("/dev/mapper/control"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	if _, err := mapperCall(control, unix.DM_TARGET_MSG, device, "fail_if_no_path"); err != nil {
		return fmt.Errorf("end the queueing of %s: %w", device, err)
	}
	status, err := mapperCall(control, unix.DM_DEV_STATUS, device, "")
	if err == nil && status.Open_count > 0 {
		err = fmt.Errorf("the device %s is still open", device)
	}
	return err
})

// mapperCall makes one request of the device mapper, with a message for the target at sector 0.
func mapperCall(control *os.File, command uintptr, device Device, message string) (unix.DmIoctl, error) {
	var request struct {
		header  unix.DmIoctl
		sector  uint64
		message [32]byte
	}
	request.header = unix.DmIoctl{
		Version: [3]uint32{unix.DM_VERSION_MAJOR}, Dev: unix.Mkdev(device.Major, device.Minor),
		Data_size: uint32(unsafe.Sizeof(request)), Data_start: uint32(unsafe.Offsetof(request.sector)),
	}
	copy(request.message[:], message)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), command, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return request.header, errno
	}
	return request.header, nil
}
