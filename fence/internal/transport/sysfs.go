package transport

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Device is the number of a block device, or of a filesystem that has none.
type Device struct{ Major, Minor uint32 }

// DeviceOf splits a number as stat gives it.
func DeviceOf(number uint64) Device { return Device{unix.Major(number), unix.Minor(number)} }

// ParseDevice reads what String wrote, which is also how sysfs gives a number.
func ParseDevice(text string) (d Device, err error) {
	_, err = fmt.Sscanf(text, "%d:%d", &d.Major, &d.Minor)
	return d, err
}

func (d Device) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// host is where the host's files are seen.
type host string

func (h host) path(parts ...string) string { return path.Join(string(h), path.Join(parts...)) }

// read returns an attribute, or nothing if it cannot be had.
func (h host) read(parts ...string) string {
	data, _ := os.ReadFile(h.path(parts...))
	return strings.TrimSpace(string(data))
}

func (h host) write(value string, parts ...string) error {
	file, err := os.OpenFile(h.path(parts...), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// list returns the names in a folder that match the pattern.
func (h host) list(dir, pattern string) (names []string) {
	entries, _ := os.ReadDir(h.path(dir)) // A folder that is gone has none.
	for _, entry := range entries {
		if matches, _ := path.Match(pattern, entry.Name()); matches {
			names = append(names, entry.Name())
		}
	}
	return names
}

// blockDir returns the folder of a whole disk, also for one of its partitions.
func (h host) blockDir(d Device) (string, error) {
	const byNumber = "/sys/dev/block"
	link, err := os.Readlink(h.path(byNumber, d.String()))
	if err != nil {
		return "", err
	}
	dir := path.Join(byNumber, link)
	if h.read(dir, "partition") != "" {
		dir = path.Dir(dir)
	}
	return dir, nil
}

// idle objects to a block device that has requests under way.
func (h host) idle(dir string) error {
	var reads, writes int
	if _, err := fmt.Sscan(h.read(dir, "inflight"), &reads, &writes); err == nil && reads+writes > 0 {
		return fmt.Errorf("%d requests wait in %s", reads+writes, path.Base(dir))
	}
	return nil
}

// object is an entry of sysfs. The kernel uses names and device numbers again, but not
// inode numbers, so nothing is ever done to a successor of the same name.
type object struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

func (h host) object(parts ...string) object {
	var st unix.Stat_t
	_ = unix.Stat(h.path(parts...), &st) // One that is missing has no number.
	return object{path.Join(parts...), st.Ino}
}

func (h host) exists(o object) bool { return o.Inode != 0 && h.object(o.Path) == o }

// backingInfo is the kernel's account of a filesystem's dirty pages. For NFS and FUSE it has
// the filesystem's number, and it lasts until the end of the last unmount.
func (h host) backingInfo(d Device) object { return h.object(backingInfos, d.String()) }

const backingInfos = "/sys/class/bdi"

// Instance tells a device or a filesystem from a later one with its number, where the kernel allows.
func Instance(hostRoot string, d Device) uint64 {
	h := host(hostRoot)
	if d.Major == 0 {
		return h.backingInfo(d).Inode
	}
	dir, err := h.blockDir(d)
	if err != nil {
		return 0
	}
	// Loop and NBD devices keep their folder when they are set up anew.
	return max(h.object(dir).Inode, h.object(dir, "loop").Inode, h.object(dir, "pid").Inode)
}
