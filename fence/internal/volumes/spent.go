package volumes

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// spentRecord says that a filesystem was shut down. It is written before the act, so
// that no crash lets a pod resume on a dead filesystem.
type spentRecord struct {
	versioned
	Device transport.Device `json:"device"`
	// Instance tells this mounting of the device from later ones; 0 if unknown.
	Instance uint64   `json:"instance"`
	Pods     []string `json:"pods"`
}

// instance is the inode number of the filesystem's folder in sysfs, which the
// kernel makes for each superblock and numbers without repeating itself.
func instance(hostRoot string, fs *filesystem) uint64 {
	device, err := os.Readlink(filepath.Join(hostRoot, "sys/dev/block", fs.id.String()))
	var st unix.Stat_t
	if err != nil || unix.Stat(filepath.Join(hostRoot, "sys/fs", fs.kind(), filepath.Base(device)), &st) != nil {
		return 0
	}
	return st.Ino
}

// mountedAs returns the filesystem that the record is about, if it is still mounted.
func (r spentRecord) mountedAs(hostRoot string, t table) *filesystem {
	fs := t.filesystems[r.Device]
	if fs == nil {
		return nil
	}
	if now := instance(hostRoot, fs); now != 0 && r.Instance != 0 && now != r.Instance {
		return nil
	}
	return fs
}

func (r spentRecord) key() string {
	return fmt.Sprintf("%d-%d-%d", r.Device.Major, r.Device.Minor, r.Instance)
}
