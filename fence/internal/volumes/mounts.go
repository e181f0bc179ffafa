// Package volumes keeps what a stopped pod has left in the kernel from reaching its
// volumes. It seals those on the network, and later fails their queues. It shuts the others
// down. It also tells beforehand for which volumes it can do neither, and tracks which pods
// still have mounts. When in doubt whether a filesystem is the pods' alone, it leaves it.
package volumes

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// The kubelet's layout below its folder. That folder itself is left open, because it
// differs by distribution and flag, and is often mounted in several places.
var (
	podMount = regexp.MustCompile(`^(.+?)/pods/([0-9a-f-]{32,36})/(?:volumes/([^/]+)|volume-subpaths)/([^/]+)(?:/|$)`)
	rawBlock = regexp.MustCompile(`^(.+?)/plugins/kubernetes\.io/([^/]+)/volumeDevices/(?:.+/)??([^/]+)(?:/dev)?/([0-9a-f-]{32,36})$`)
	plugin   = regexp.MustCompile(`^(.+?)/plugins/kubernetes\.io/.`)
)

// nodeBound lists the volume plugins whose data never moves to another node.
var nodeBound = []string{"empty-dir", "secret", "configmap", "projected", "downward-api", "git-repo", "local-volume", "host-path"}

// filesystem gathers every mount of one superblock, or of one raw block volume.
type filesystem struct {
	id transport.Device
	// info is that of its first mount. A raw block volume has none.
	info *mountinfo.Info
	// name is the kubelet's for a volume that can move, and empty for anything else.
	name string
	pods []string
	// mounts are all that lie in the kubelet's folder, and points those of them that show its root.
	mounts, points []string
	// foreign is a mount that the host uses, or a pod as a part of its node, if there is one.
	foreign string
}

func (fs *filesystem) kind() string {
	if fs.info == nil {
		return "raw block"
	}
	return fs.info.FSType
}

func (fs *filesystem) writable() bool {
	return fs.info == nil || strings.HasPrefix(fs.info.VFSOptions, "rw")
}

// key names this setting-up of the volume, in file and table names.
func (fs *filesystem) key(hostRoot string) string {
	return fmt.Sprintf("%d-%d-%d", fs.id.Major, fs.id.Minor, transport.Instance(hostRoot, fs.id))
}

func (fs *filesystem) add(pod string) {
	if !slices.Contains(fs.pods, pod) {
		fs.pods = append(fs.pods, pod)
	}
}

// table is one reading of the host's mounts.
type table struct {
	mounts      []*mountinfo.Info
	kubelets    []string
	filesystems map[transport.Device]*filesystem
	// byKey has the filesystems that are mounted in the kubelet's folder.
	byKey map[string]*filesystem
	// pods lists every pod that has a mount.
	pods []string
}

// mounted returns the filesystem with that key, also if its device has been removed since.
func (t table) mounted(key string) *filesystem {
	return cmp.Or(t.byKey[key], t.byKey[key[:strings.LastIndexByte(key, '-')+1]+"0"])
}

func mountTable(hostRoot string) string { return filepath.Join(hostRoot, "proc/1/mountinfo") }

func readTable(hostRoot string) (table, error) {
	mounts, err := transport.ReadMounts(mountTable(hostRoot))
	t := table{mounts: mounts, kubelets: kubeletFolders(mounts), filesystems: map[transport.Device]*filesystem{}, byKey: map[string]*filesystem{}}
	for _, m := range mounts {
		if match := rawBlock.FindStringSubmatch(m.Mountpoint); match != nil {
			t.addRaw(hostRoot, m.Mountpoint, match[2], match[3], match[4])
		} else {
			t.add(m)
		}
	}
	for _, fs := range t.filesystems {
		if fs.name != "" || len(fs.mounts) > 0 {
			t.byKey[fs.key(hostRoot)] = fs
		}
	}
	return t, err
}

func kubeletFolders(mounts []*mountinfo.Info) (folders []string) {
	for _, m := range mounts {
		match := podMount.FindStringSubmatch(m.Mountpoint)
		if match == nil {
			match = plugin.FindStringSubmatch(m.Mountpoint)
		}
		if match != nil && !slices.Contains(folders, match[1]) {
			folders = append(folders, match[1])
		}
	}
	return folders
}

// staged reports whether a driver can have made the mount. Drivers stage wherever they like in the
// kubelet's folder. But a disk that holds that folder, or one of its main parts, is the host's.
func (t *table) staged(point string) bool {
	return slices.ContainsFunc(t.kubelets, func(folder string) bool {
		below, inside := strings.CutPrefix(point, folder+"/")
		return inside && below != "pods" && below != "plugins"
	})
}

func (t *table) filesystem(id transport.Device) *filesystem {
	if t.filesystems[id] == nil {
		t.filesystems[id] = &filesystem{id: id}
	}
	return t.filesystems[id]
}

func (t *table) add(m *mountinfo.Info) {
	fs := t.filesystem(transport.Device{Major: uint32(m.Major), Minor: uint32(m.Minor)})
	if fs.info == nil {
		fs.info = m
	}
	ours, subPath := t.staged(m.Mountpoint), false
	if match := podMount.FindStringSubmatch(m.Mountpoint); match != nil {
		pod, kind, name := match[2], strings.TrimPrefix(match[3], "kubernetes.io~"), match[4]
		t.pods = append(t.pods, pod)
		fs.add(pod)
		if ours, subPath = !slices.Contains(nodeBound, kind), kind == ""; ours && !subPath {
			fs.name = name
		}
	}
	if !ours {
		fs.foreign = m.Mountpoint
		return
	}
	fs.mounts = append(fs.mounts, m.Mountpoint)
	if m.Root == "/" && !subPath {
		fs.points = append(fs.points, m.Mountpoint)
	}
}

// addRaw takes in the device file that the kubelet has mounted for a pod.
func (t *table) addRaw(hostRoot, point, kind, name, pod string) {
	t.pods = append(t.pods, pod)
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, filepath.Join(hostRoot, point), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st)
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK || slices.Contains(nodeBound, kind) {
		return
	}
	fs := t.filesystem(transport.Device{Major: st.Rdev_major, Minor: st.Rdev_minor})
	fs.name = name
	fs.add(pod)
}
