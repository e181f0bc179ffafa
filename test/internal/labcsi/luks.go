package labcsi

import (
	"context"
	"errors"
	"os"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

const (
	passphrase = "lab"
	qemuSecret = "--object=secret,id=key,data=" + passphrase
)

// LUKS encrypts a disk, so Files and Check cannot read it. The guest opens it with dm-crypt, on
// the device that Over gives it. Other nodes open its file with qemu-storage-daemon.
type LUKS struct{ Over Transport }

// Export encrypts the disk, with a key that is cheap to derive, and exports it by Over.
func (t LUKS) Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error) {
	daemon, err := programs.Path(ctx, "qemu-storage-daemon")
	if err != nil {
		return nil, err
	}
	plain := disk.Path + ".plain"
	if err := os.Rename(disk.Path, plain); err != nil {
		return nil, err
	}
	// qemu-img times a first round of hashing, and gives up if that takes less than a clock tick, as SHA-256 can.
	encrypt := []string{"qemu-img", "convert", qemuSecret, "-f", "raw", "-O", "luks", "-o", "key-secret=key,iter-time=1,hash-alg=sha512", plain}
	if err := errors.Join(run(ctx, encrypt, disk.Path), os.Remove(plain)); err != nil {
		return nil, err
	}
	over, err := t.Over.Export(ctx, d, disk)
	return byKernel(func(ctx context.Context, n *lab.Node) (Connection, error) {
		below, err := over(ctx, n)
		if err != nil {
			return nil, err
		}
		if _, err := script(ctx, n, `printf %s "$1" | cryptsetup open --key-file=- "$2" "$3"`, passphrase, below.Source(), disk.Name); err != nil {
			return nil, errors.Join(err, below.Close(ctx))
		}
		return nodeDevice{n, "/dev/mapper/" + disk.Name, func(ctx context.Context) error {
			if _, err := script(ctx, n, `[ ! -e "/dev/mapper/$1" ] || cryptsetup close "$1"`, disk.Name); err != nil {
				return err
			}
			return below.Close(ctx)
		}}, nil
	}, func(ctx context.Context, n *lab.Node) (Connection, error) {
		c := &fuseClient{node: n, mount: clientDir(disk) + "/disk"}
		if err := errors.Join(os.MkdirAll(n.Path(clientDir(disk)), 0o755), os.WriteFile(n.Path(c.mount), nil, 0o600)); err != nil {
			return nil, err
		}
		if _, err := n.Spawn("luks-"+disk.Name, daemon, qemuSecret,
			"--blockdev=driver=luks,node-name=disk,key-secret=key,file.driver=file,file.locking=off,file.filename="+disk.Path,
			"--export=type=fuse,id=disk,node-name=disk,writable=on,allow-other=off,mountpoint="+c.mount); err != nil {
			return nil, err
		}
		return c, c.attach(ctx, c.mount)
	}), err
}
