package labcsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// Format says what is on a disk. Except for Raw, it is the type that a node mounts.
type Format string

// The formats.
const (
	Ext4  Format = "ext4"
	XFS   Format = "xfs"
	Btrfs Format = "btrfs"
	// Raw is a disk with no filesystem, which a pod gets as a device.
	Raw Format = "raw"
	// These are a folder in the place of a disk.
	NFS    Format = "nfs"
	SMB    Format = "cifs"
	CephFS Format = "ceph"
)

// Table is an empty file that every folder starts with, for writers that keep one open.
const Table = "table"

// Folder reports whether a file server provides the filesystem.
func (f Format) Folder() bool { return f == NFS || f == SMB || f == CephFS }

// formats holds each format's default size, and the command that makes it. The commands
// leave the kernel nothing to initialise later, so only pods cause writes.
var formats = map[Format]struct {
	mib  int64
	mkfs []string
}{
	Ext4:   {16, []string{"mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"}},
	XFS:    {300, []string{"mkfs.xfs", "-q"}},
	Btrfs:  {128, []string{"mkfs.btrfs", "-q"}},
	Raw:    {mib: 16},
	NFS:    {mib: 16},
	SMB:    {mib: 16},
	CephFS: {mib: 16},
}

// Volume describes a volume. Only its name is required.
type Volume struct {
	Name string
	// Format defaults to Ext4, and Transport to Local.
	Format    Format
	Transport Transport
	// MiB defaults to about the least that the format allows.
	MiB int64
	// MountOptions are passed to mount -o.
	MountOptions string
	// PrivateStaging mounts it below the driver's own folder, and not where the kubelet asks.
	PrivateStaging bool
}

// Disk is a volume that has been made.
type Disk struct {
	Volume
	// Path is the file or folder of the machine that holds what has reached the storage.
	Path    string
	connect Connect
	// copyBack, if set, brings Path up to date from storage that keeps the volume elsewhere.
	copyBack func(context.Context) error
}

// File returns the disk's name in the folder that the storage host serves.
func (disk *Disk) File() string { return filepath.Base(disk.Path) }

// mountArgs returns the arguments by which mount finds the disk's filesystem at source.
func (disk *Disk) mountArgs(source string) []string {
	if onNode := filepath.IsAbs(source) && !strings.HasPrefix(source, "//"); onNode && disk.Format.Folder() {
		return []string{"--bind", source}
	}
	args := []string{"-t", string(disk.Format), "-o", cmp.Or(disk.MountOptions, "defaults"), source}
	if disk.Format == XFS {
		// The nodes share a kernel, which would refuse the same filesystem twice.
		args = append(args, "-o", "nouuid")
	}
	return args
}

const claimManifest = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s-%[2]s, labels: {` + Name + `: ""}}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: %[3]dMi}
  volumeMode: %[4]s
  claimRef: {namespace: %[1]s, name: %[2]s}
  %[5]s
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %[1]s, name: %[2]s}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: %[3]dMi}}
  volumeMode: %[4]s
  volumeName: %[1]s-%[2]s
`

// Provision makes a disk, and a ReadWriteOnce claim of the same name. The PersistentVolume
// is called NAMESPACE-NAME. Call it before any cut, which covers only the hosts that exist.
func (d *Driver) Provision(ctx context.Context, namespace string, v Volume) error {
	disk, err := d.create(ctx, v)
	if err != nil {
		return err
	}
	fsType := disk.Format
	if fsType == Raw {
		fsType = ""
	}
	return d.claim(ctx, namespace, disk, fmt.Sprintf("csi: {driver: %s, volumeHandle: %s, fsType: %q}", Name, disk.Name, fsType))
}

// claim makes the disk's PersistentVolume, whose source is given as YAML, and its claim.
func (d *Driver) claim(ctx context.Context, namespace string, disk *Disk, source string) error {
	mode := "Filesystem"
	if disk.Format == Raw {
		mode = "Block"
	}
	return d.cluster.Apply(ctx, fmt.Appendf(nil, claimManifest, namespace, disk.Name, disk.MiB, mode, source))
}

// MountOnHost makes a disk, and mounts it as one of the node's own.
func (d *Driver) MountOnHost(ctx context.Context, n *lab.Node, v Volume, dir string) error {
	disk, err := d.create(ctx, v)
	if err != nil {
		return err
	}
	connection, err := d.connect(ctx, n, disk)
	if err != nil {
		return err
	}
	return mount(ctx, n, dir, disk.mountArgs(connection.Source())...)
}

// Image returns the file, or for NFS the folder, that holds what has reached a disk.
func (d *Driver) Image(disk string) string { return filepath.Join(d.dir, disk) }

func (d *Driver) create(ctx context.Context, v Volume) (disk *Disk, err error) {
	v.Format = cmp.Or(v.Format, Ext4)
	format, known := formats[v.Format]
	if !known {
		return nil, fmt.Errorf("%s has the unknown format %q", v.Name, v.Format)
	}
	v.MiB = cmp.Or(v.MiB, format.mib)
	if v.Transport == nil {
		v.Transport = Local{}
	}
	disk = &Disk{Volume: v, Path: d.Image(v.Name)}
	if v.Format.Folder() {
		err = errors.Join(os.Mkdir(disk.Path, 0o777), os.WriteFile(filepath.Join(disk.Path, Table), nil, 0o666))
	} else {
		err = errors.Join(os.WriteFile(disk.Path, nil, 0o600), os.Truncate(disk.Path, v.MiB<<20))
	}
	if err == nil && format.mkfs != nil {
		err = run(ctx, format.mkfs, disk.Path)
	}
	if err != nil {
		return nil, err
	}
	if disk.connect, err = v.Transport.Export(ctx, d, disk); err != nil {
		return nil, fmt.Errorf("export %s: %w", v.Name, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.disks[v.Name] = disk
	return disk, nil
}

func (d *Driver) disk(name string) (*Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if disk := d.disks[name]; disk != nil {
		return disk, nil
	}
	return nil, fmt.Errorf("there is no disk called %q", name)
}

// run runs one of package programs' programs on a disk's file.
func run(ctx context.Context, command []string, file string) error {
	path, err := programs.Path(ctx, command[0])
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, path, command[1:]...)
	cmd.Args = append(cmd.Args, file)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command[0], err, out)
	}
	return nil
}
