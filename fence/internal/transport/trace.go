package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/hostpath"
	"github.com/picket-dev/picket/fence/internal/network"
)

// ErrUnseen marks a failure that trouble with the storage can cause, such as a
// connection that is down. What an earlier trace found is then still true.
var ErrUnseen = errors.New("is not to be seen")

// Tracer works from one reading of the host's mount table. It never waits for a
// server, though a process that is stuck in the kernel can hold it up.
type Tracer struct {
	host    host
	mounts  []*mountinfo.Info
	nets    network.Nets
	sockets *sockets
	// fuseHolders is read only if a client must be found.
	fuseHolders func() map[int][]int
	canSeal     func() error
}

// NewTracer returns a Tracer for one survey of the node.
func NewTracer(hostRoot string, mounts []*mountinfo.Info) *Tracer {
	nets := network.NewNets(hostRoot)
	return &Tracer{
		host: host(hostRoot), mounts: mounts, nets: nets, sockets: newSockets(nets),
		fuseHolders: sync.OnceValue(findFUSEHolders), canSeal: sync.OnceValue(network.CanSeal),
	}
}

// Filesystem follows a mounted filesystem down to its transport, which [Tracer.Confirm]
// must complete before it can be sealed. With an error it returns as much as it found.
func (t *Tracer) Filesystem(m *mountinfo.Info) (Transport, error) {
	device := Device{uint32(m.Major), uint32(m.Minor)}
	options := optionsOf(m)
	switch kind, _, _ := strings.Cut(m.FSType, "."); {
	case options.has("logdev", "rtdev", "journal_dev", "journal_path"):
		found, _ := t.Block(device)
		return found, errors.New("its journal or data are on a second device")
	case device.Major != 0:
		return t.Block(device)
	case kind == "tmpfs" || kind == "ramfs" || kind == "devtmpfs":
		return Transport{}, nil
	case kind == "overlay" || kind == "9p" || kind == "virtiofs":
		return Transport{Direct: true}, nil
	case kind == "btrfs":
		return t.btrfs(m.Source)
	case kind == "nfs" || kind == "nfs4":
		return t.nfs(m, device, options)
	case kind == "ceph":
		return cephFS(), nil
	case kind == "cifs" || kind == "smb3":
		return smb(options)
	case kind == "fuse":
		return Transport{Queues: []Queue{{Kind: FUSE, Object: t.host.backingInfo(device), Name: device.String()}}}, nil
	}
	return Transport{}, fmt.Errorf("picket does not know how the filesystem %s writes", m.FSType)
}

// Block is [Tracer.Filesystem] for a block device.
func (t *Tracer) Block(device Device) (Transport, error) {
	dir, err := t.host.blockDir(device)
	if errors.Is(err, fs.ErrNotExist) && t.host.object("/sys/dev/block").Inode != 0 {
		return Transport{}, nil // It has vanished, and fails every request.
	} else if err != nil {
		return Transport{}, err
	}
	name := path.Base(dir)
	is := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
	switch {
	case is("dm-", "md"):
		return t.stacked(dir)
	case is("loop"):
		return t.loop(dir)
	case is("nbd"):
		return t.nbd(dir)
	case is("rbd"):
		return t.rbd(dir), nil
	case is("nvme"):
		return t.nvme(dir)
	case iscsiDisk.MatchString(dir):
		return t.iscsi(dir)
	case is("zram", "ram"), is("sd", "vd", "xvd", "mmcblk", "pmem", "dasd") && !strings.Contains(dir, "/tcm_loop"):
		return Transport{Direct: true}, nil
	}
	return Transport{}, fmt.Errorf("picket does not know how the device %s writes", name)
}

// Swap returns as much as it can find of the transports of the host's swap devices.
func (t *Tracer) Swap() (all Transport) {
	for line := range strings.Lines(t.host.read("/proc/swaps")) {
		var st unix.Stat_t
		if name, _, _ := strings.Cut(line, " "); strings.HasPrefix(name, "/dev/") && unix.Stat(t.host.path(name), &st) == nil {
			found, _ := t.Block(DeviceOf(st.Rdev))
			all = all.With(found)
		}
	}
	return all
}

// stacked follows a device of the device mapper, LUKS and multipath included, or a RAID.
func (t *Tracer) stacked(dir string) (Transport, error) {
	name := path.Base(dir)
	found, err := t.members(path.Join(dir, "slaves"))
	switch {
	case err != nil:
		return found, err
	case !found.Sealable() && !found.Direct:
		return found, fmt.Errorf("what lies under %s %w", name, ErrUnseen)
	case found.Sealable() && strings.HasPrefix(name, "md"):
		return found, fmt.Errorf("the RAID %s could take a failed member back", name)
	case found.Sealable() && strings.HasPrefix(t.host.read(dir, "dm/uuid"), "mpath-"):
		return t.multipath(dir).With(found), nil
	}
	return found, nil
}

// members joins the transports of the block devices that a folder of sysfs links to.
func (t *Tracer) members(dir string) (all Transport, err error) {
	for _, name := range t.host.list(dir, "*") {
		if device, gone := ParseDevice(t.host.read(dir, name, "dev")); gone == nil {
			found, failure := t.Block(device)
			all, err = all.With(found), errors.Join(err, failure)
		}
	}
	if err == nil && all.Direct && all.Sealable() {
		err = errors.New("only some of its devices can be sealed")
	}
	return all, err
}

// btrfs hides its devices behind a number of its own, and the mount table names only one.
func (t *Tracer) btrfs(source string) (Transport, error) {
	const filesystems = "/sys/fs/btrfs"
	var st unix.Stat_t
	if unix.Stat(hostpath.Resolve(string(t.host), source), &st) == nil {
		for _, id := range t.host.list(filesystems, "*-*") {
			devices := path.Join(filesystems, id, "devices")
			isSource := func(name string) bool { return t.host.read(devices, name, "dev") == DeviceOf(st.Rdev).String() }
			if slices.ContainsFunc(t.host.list(devices, "*"), isSource) {
				return t.members(devices)
			}
		}
	}
	return Transport{}, fmt.Errorf("the btrfs device %s %w", source, ErrUnseen)
}

// loop follows a loop device to the filesystem of its file. The kernel gives that file's
// path as seen by whoever set the device up, which may have been in a CSI driver's pod.
func (t *Tracer) loop(dir string) (Transport, error) {
	file := t.host.read(dir, "loop/backing_file")
	if file == "" {
		return Transport{}, nil // It has been detached.
	}
	m := mountOf(t.mounts, file)
	// Only a local filesystem is asked for the file, since any other might not answer.
	if m == nil || !Remote(m.FSType) && !isFUSE(m) && !exists(t.host.path(file)) {
		if m = t.privateFUSEMount(file); m == nil {
			return Transport{}, fmt.Errorf("the file of %s, %s, %w", path.Base(dir), file, ErrUnseen)
		}
	}
	var st unix.Stat_t
	if m.FSType == "devtmpfs" && unix.Stat(t.host.path(file), &st) == nil {
		return t.Block(DeviceOf(st.Rdev))
	}
	found, err := t.Filesystem(m)
	if err == nil && Remote(m.FSType) {
		// Such a mount works again after its queue has been failed.
		err = fmt.Errorf("%s would go on writing its own dirty pages to %s", path.Base(dir), m.FSType)
	}
	if isFUSE(m) && slices.Contains(t.mounts, m) {
		found.image = image{m.Mountpoint, file}
	}
	found.Direct = !found.Sealable()
	return found, err
}

// Remote reports whether the kernel's client of a file server provides a filesystem of this type.
func Remote(fsType string) bool {
	return slices.Contains([]string{"nfs", "nfs4", "ceph", "cifs", "smb3"}, fsType)
}

func exists(file string) bool {
	_, err := os.Lstat(file)
	return err == nil
}

// mountOf returns the mount that holds a path, without touching the path.
func mountOf(mounts []*mountinfo.Info, file string) (found *mountinfo.Info) {
	for _, m := range mounts {
		holds := file == m.Mountpoint || strings.HasPrefix(file, strings.TrimSuffix(m.Mountpoint, "/")+"/")
		if holds && (found == nil || len(m.Mountpoint) >= len(found.Mountpoint)) {
			found = m
		}
	}
	return found
}

// ReadMounts reads a process's mount table.
func ReadMounts(table string) ([]*mountinfo.Info, error) {
	file, err := os.Open(table)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// options are those of a filesystem, which all of its mounts share.
type options map[string]string

func optionsOf(m *mountinfo.Info) options {
	o := options{}
	for option := range strings.SplitSeq(m.VFSOptions, ",") {
		key, value, _ := strings.Cut(option, "=")
		o[key] = value
	}
	return o
}

func (o options) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		_, set := o[key]
		return set
	})
}
