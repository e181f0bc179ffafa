package labcsi

import (
	"context"
	"os"

	"github.com/picket-dev/picket/test/lab"
)

// Ceph keeps a volume in its own store, so Disk.Path is only a copy, which each snapshot renews.

// RBD gives the guest a device of the kernel's RBD client, and other nodes a loop device on rbd-fuse.
type RBD struct{}

// mapRBD does what `rbd map` does. Devices of one node share a client, as they do by default.
const mapRBD = `modprobe rbd
printf %s "$1 name=admin rbd $2" >/sys/bus/rbd/add_single_major
basename "$(dirname "$(grep -lx "$2" /sys/bus/rbd/devices/*/name)")"`

const unmapRBD = `[ "$(cat "/sys/bus/rbd/devices/$1/name")" != "$2" ] || echo "$1" >/sys/bus/rbd/remove_single_major`

// Export imports the disk as an image. It has no exclusive lock, whose next holder would blocklist the last.
func (RBD) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, ceph, err := d.serveCeph(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := storage.Run(ctx, ceph.Command("rbd", "import", "--image-feature=layering", disk.Path, disk.Name)...); err != nil {
		return nil, err
	}
	disk.copyBack = func(ctx context.Context) error {
		_, err := storage.Run(ctx, ceph.Command("sh", "-ec", `rm "$2"; rbd export "$1" "$2"`, "sh", disk.Name, disk.Path)...)
		return err
	}
	return byKernel(func(ctx context.Context, n *lab.Node) (Connection, error) {
		id, err := script(ctx, n, mapRBD, ceph.Monitor.String(), disk.Name)
		return nodeDevice{n, "/dev/rbd" + id, func(ctx context.Context) error {
			_, err := script(ctx, n, unmapRBD, id, disk.Name)
			return err
		}}, err
	}, func(ctx context.Context, n *lab.Node) (Connection, error) {
		c := &fuseClient{node: n, mount: clientDir(disk) + "/export"}
		if err := os.MkdirAll(n.Path(c.mount), 0o755); err != nil {
			return nil, err
		}
		if _, err := n.Spawn("rbd-fuse-"+disk.Name, ceph.Command("rbd-fuse", "-f", "--rbd_cache=false", "-r", disk.Name, c.mount)...); err != nil {
			return nil, err
		}
		return c, c.attach(ctx, c.mount+"/"+disk.Name)
	}), nil
}

// KernelCephFS has the guest mount a volume whose Format is CephFS. Other nodes use ceph-fuse.
type KernelCephFS struct{}

// Export copies the folder into the filesystem.
func (KernelCephFS) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	storage, ceph, err := d.serveCeph(ctx)
	if err != nil {
		return nil, err
	}
	// A client that stayed mounted would take part in the others' locking.
	withMount := func(ctx context.Context, commands string) error {
		const mount = `mkdir -p /run/cephfs; ceph-fuse /run/cephfs >/dev/null 2>&1; trap 'umount /run/cephfs' EXIT; `
		_, err := storage.Run(ctx, ceph.Command("sh", "-ec", mount+commands, "sh", "/run/cephfs/"+disk.Name, disk.Path)...)
		return err
	}
	disk.MountOptions = "name=admin"
	disk.copyBack = func(ctx context.Context) error { return withMount(ctx, `rm -r "$2"; cp -r "$1" "$2"`) }
	return byKernel(func(context.Context, *lab.Node) (Connection, error) {
		return share(ceph.Monitor.String() + ":/" + disk.Name), nil
	}, func(ctx context.Context, n *lab.Node) (Connection, error) {
		// A kubelet does not unstage a volume whose own top is also mounted elsewhere.
		dir := clientDir(disk) + "/export"
		_, err := n.Run(ctx, ceph.Command("sh", "-ec", `mkdir -p "$1"; ceph-fuse "$1" >/dev/null 2>&1`, "sh", dir)...)
		return nodeDevice{n, dir + "/" + disk.Name, func(ctx context.Context) error { return unmount(ctx, n, dir) }}, err
	}), withMount(ctx, `cp -r "$2" "$1"`)
}

func (d *Driver) serveCeph(ctx context.Context) (*lab.Storage, lab.Ceph, error) {
	storage, err := d.Storage(ctx)
	if err != nil {
		return nil, lab.Ceph{}, err
	}
	ceph, err := storage.ServeCeph(ctx)
	return storage, ceph, err
}
