// Package volumes keeps the dirty pages of discarded pods from their block
// volumes, by shutting the filesystems down, and tracks which pods still have
// mounts. When in doubt whether a filesystem is the pods' alone, it leaves it.
package volumes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// The kubelet's layout below its root. The root itself is left open, because it
// differs by distribution and flag, and is often mounted in several places. Some
// drivers, such as Ceph's, stage in a folder below the one they are given.
var (
	podMount = regexp.MustCompile(`/pods/([0-9a-f-]{32,36})/(?:volumes/([^/]+)/[^/]+(?:/mount)?|volume-subpaths/[^/]+/[^/]+/[^/]+)$`)
	staging  = regexp.MustCompile(`/plugins/kubernetes\.io/(?:csi/.+/globalmount(?:/[^/]+)?|(?:iscsi|fc|rbd)/.+)$`)
	rawBlock = regexp.MustCompile(`/plugins/kubernetes\.io/([^/]+)/volumeDevices/.+/([0-9a-f-]{32,36})$`)
)

// attachable lists the volume plugins whose devices can move to another node.
var attachable = []string{"kubernetes.io~csi", "kubernetes.io~iscsi", "kubernetes.io~fc", "kubernetes.io~rbd"}

type deviceID struct{ Major, Minor uint32 }

func (id deviceID) String() string { return fmt.Sprintf("%d:%d", id.Major, id.Minor) }

// filesystem gathers every mount of one superblock.
type filesystem struct {
	id           deviceID
	kind, source string
	pods         []string
	points       []string // mounts of its root that the kubelet made for a volume
	foreign      string   // a mount that is not an attachable volume's, if any
	writable     bool
}

// isVolume is false for the host's filesystems, of which pods only get folders,
// and for those on no block device. Btrfs hides its device number.
func (fs *filesystem) isVolume() bool {
	return len(fs.points) > 0 && len(fs.pods) > 0 && (fs.id.Major != 0 || strings.HasPrefix(fs.source, "/dev/"))
}

type table struct {
	filesystems map[deviceID]*filesystem
	pods        []string          // every pod that has a mount
	raw         map[string]string // pod to one of its raw block volumes
}

func classify(mounts []*mountinfo.Info) table {
	t := table{filesystems: map[deviceID]*filesystem{}, raw: map[string]string{}}
	for _, m := range mounts {
		id := deviceID{uint32(m.Major), uint32(m.Minor)}
		fs := t.filesystems[id]
		if fs == nil {
			fs = &filesystem{id: id, kind: m.FSType, source: m.Source, writable: strings.HasPrefix(m.VFSOptions, "rw")}
			t.filesystems[id] = fs
		}
		volume, subPath := false, false
		if match := podMount.FindStringSubmatch(m.Mountpoint); match != nil {
			t.pods = append(t.pods, match[1])
			if !slices.Contains(fs.pods, match[1]) {
				fs.pods = append(fs.pods, match[1])
			}
			volume, subPath = slices.Contains(attachable, match[2]), match[2] == ""
		} else if match := rawBlock.FindStringSubmatch(m.Mountpoint); match != nil {
			t.pods = append(t.pods, match[2])
			if match[1] != "local-volume" {
				t.raw[match[2]] = m.Mountpoint
			}
		} else {
			volume = staging.MatchString(m.Mountpoint)
		}
		switch {
		case volume && m.Root == "/":
			fs.points = append(fs.points, m.Mountpoint)
		case !volume && !subPath:
			fs.foreign = m.Mountpoint
		}
	}
	return t
}

// verdict is what Discard does with one filesystem.
type verdict struct {
	shutDown bool
	problem  string
	// unsafe means that the volume may move while this node has dirty pages of it.
	unsafe bool
}

func (fs *filesystem) judge(discarded map[string]bool) verdict {
	if !fs.isVolume() || !fs.writable || !slices.ContainsFunc(fs.pods, func(uid string) bool { return discarded[uid] }) {
		return verdict{}
	}
	if fs.foreign != "" {
		return verdict{problem: fmt.Sprintf("it is also mounted at %q", fs.foreign)}
	}
	if i := slices.IndexFunc(fs.pods, func(uid string) bool { return !discarded[uid] }); i >= 0 {
		return verdict{problem: "pod " + fs.pods[i] + " uses it and is not discarded"}
	}
	if fs.kind != "ext4" && fs.kind != "xfs" {
		return verdict{problem: "only ext4 and xfs can be, and it is " + fs.kind, unsafe: true}
	}
	return verdict{shutDown: true}
}
