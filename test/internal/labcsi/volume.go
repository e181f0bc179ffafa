package loopcsi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

const claimManifest = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s-%[2]s}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 16Mi}
  claimRef: {namespace: %[1]s, name: %[2]s}
  csi: {driver: ` + Name + `, volumeHandle: %[2]s, fsType: ext4}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %[1]s, name: %[2]s}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 16Mi}}
  volumeName: %[1]s-%[2]s
`

// Provision makes an ext4 disk, and a ReadWriteOnce claim of the same name.
func (d *Driver) Provision(ctx context.Context, namespace, disk string) error {
	if err := d.format(ctx, disk); err != nil {
		return err
	}
	return d.cluster.Apply(ctx, fmt.Appendf(nil, claimManifest, namespace, disk))
}

// MountOnHost makes an ext4 disk, and mounts it as one of the node's own.
func (d *Driver) MountOnHost(ctx context.Context, n *lab.Node, disk, dir string) error {
	if err := d.format(ctx, disk); err != nil {
		return err
	}
	device, err := d.attach(attachment{disk, n.Name})
	if err == nil {
		_, err = n.Run(ctx, "mount", "-t", "ext4", "-o", "X-mount.mkdir", device, dir)
	}
	return err
}

// Check has e2fsck examine a disk that is not mounted. It repairs nothing.
func (d *Driver) Check(ctx context.Context, disk string) error {
	return run(ctx, "e2fsck", "-f", "-n", d.Image(disk))
}

// format leaves the kernel nothing to initialise later, so only pods cause writes.
func (d *Driver) format(ctx context.Context, disk string) error {
	return run(ctx, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", d.Image(disk), "16M")
}

func run(ctx context.Context, program string, args ...string) error {
	path, err := programs.Path(ctx, program)
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// attach returns the path of the attachment's loop device, which it makes if need be.
func (d *Driver) attach(a attachment) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.devices[a] == nil {
		device, err := newLoop(d.Image(a.disk))
		if err != nil {
			return "", fmt.Errorf("attach %s to %s: %w", a.disk, a.node, err)
		}
		d.devices[a] = device
	}
	return d.devices[a].Name(), nil
}

func (d *Driver) detach(a attachment) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	device := d.devices[a]
	if device == nil {
		return nil
	}
	delete(d.devices, a)
	return device.Close()
}

func newLoop(path string) (*os.File, error) {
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
			return device, nil
		}
		if _ = device.Close(); !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, errors.New("no loop device stays free")
}
