package labcsi

import (
	"context"
	"fmt"
	"strings"

	"github.com/picket-dev/picket/test/lab"
)

// Only the guest has a kernel with network storage clients. The transports that use those
// give any other node the disk directly, so that it can be the volume's next owner.

// byKernel chooses between the guest's way to a disk and the other nodes'.
func byKernel(guest, others Connect) Connect {
	return func(ctx context.Context, n *lab.Node) (Connection, error) {
		if n.Guest {
			return guest(ctx, n)
		}
		return others(ctx, n)
	}
}

func directly(disk *Disk) Connect {
	return func(context.Context, *lab.Node) (Connection, error) { return newLoop(disk.Path) }
}

// nodeDevice is a block device or a folder of a node, and what removes it.
type nodeDevice struct {
	node   *lab.Node
	path   string
	remove func(context.Context) error
}

func (d nodeDevice) Source() string { return d.path }

func (d nodeDevice) Close(ctx context.Context) error {
	if !d.node.On() {
		return nil
	}
	return d.remove(ctx)
}

// script runs shell commands on a node until one fails, and returns their output.
func script(ctx context.Context, n *lab.Node, commands string, args ...string) (string, error) {
	out, err := n.Run(ctx, append([]string{"sh", "-ec", commands, "sh"}, args...)...)
	return strings.TrimSpace(out), err
}

// KernelNBD gives the guest a device of the kernel's NBD client, which nbd-client sets up
// over netlink and then leaves to itself.
type KernelNBD struct{}

// Export serves the disk over NBD.
func (KernelNBD) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	return byKernel(func(ctx context.Context, n *lab.Node) (Connection, error) {
		out, err := script(ctx, n, `modprobe nbd nbds_max=2; nbd-client "$1" -name "$2"`, storage.IP().String(), disk.File())
		if err != nil {
			return nil, err
		}
		_, device, found := strings.Cut(out, "Connected ")
		if !found {
			return nil, fmt.Errorf("nbd-client named no device: %s", out)
		}
		return nodeDevice{n, device, func(ctx context.Context) error {
			_, err := script(ctx, n, `[ ! -e "/sys/block/${1#/dev/}/pid" ] || nbd-client -d "$1"`, device)
			return err
		}}, nil
	}, directly(disk)), storage.ServeNBD(ctx)
}

// KernelNFS has the guest mount a volume whose Format is NFS, with the kernel's client and its defaults.
type KernelNFS struct{}

// Export serves the folder over NFS.
func (KernelNFS) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	return sharedAs(fmt.Sprintf("%s:%s/%s", storage.IP(), lab.NFSRoot, disk.File()), disk), storage.ServeNFS(ctx)
}

func sharedAs(source string, disk *Disk) Connect {
	return byKernel(
		func(context.Context, *lab.Node) (Connection, error) { return share(source), nil },
		func(context.Context, *lab.Node) (Connection, error) { return share(disk.Path), nil })
}

// share is a folder that takes no more than a mount: a server's, or the machine's own.
type share string

func (s share) Source() string            { return string(s) }
func (share) Close(context.Context) error { return nil }

// KernelSMB has the guest mount a volume whose Format is SMB.
type KernelSMB struct{}

// Export serves the folder over SMB.
func (KernelSMB) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	disk.MountOptions = "guest"
	return sharedAs(fmt.Sprintf("//%s/%s/%s", storage.IP(), lab.SMBShare, disk.File()), disk), storage.ServeSMB(ctx)
}

// NVMeTCP gives the guest a disk of the kernel's NVMe over TCP, with nvme-cli's defaults.
type NVMeTCP struct{}

const connectNVMe = `modprobe nvme_tcp
nvme connect --transport=tcp --traddr="$1" --trsvcid="$2" --nqn="$3" >&2
subsystem=$(dirname "$(grep -lx "$3" /sys/class/nvme-subsystem/*/subsysnqn)")
until [ -b "/dev/$(basename "$subsystem"/nvme*n1)" ]; do sleep 0.3; done
echo "/dev/$(basename "$subsystem"/nvme*n1)"`

// Export serves the disk over NVMe/TCP.
func (NVMeTCP) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, err
	}
	target, nqn, err := storage.ServeNVMe(ctx, disk.File())
	return byKernel(func(ctx context.Context, n *lab.Node) (Connection, error) {
		device, err := script(ctx, n, connectNVMe, target.Addr().String(), fmt.Sprint(target.Port()), nqn)
		return nodeDevice{n, device, func(ctx context.Context) error {
			_, err := n.Run(ctx, "nvme", "disconnect", "--nqn="+nqn)
			return err
		}}, err
	}, directly(disk)), err
}
