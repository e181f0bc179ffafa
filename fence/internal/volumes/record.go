package volumes

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const recordVersion = 1

// record says that a filesystem was shut down. It is written before the act, so
// that no crash lets a pod resume on a dead filesystem.
type record struct {
	Version int      `json:"version"`
	Device  deviceID `json:"device"`
	// Instance tells this mounting of the device from later ones; 0 if unknown.
	Instance uint64   `json:"instance"`
	Pods     []string `json:"pods"`
}

// instance is the inode number of the filesystem's folder in sysfs, which the
// kernel makes for each superblock and numbers without repeating itself.
func instance(hostRoot string, fs *filesystem) uint64 {
	device, err := os.Readlink(filepath.Join(hostRoot, "sys/dev/block", fs.id.String()))
	var st unix.Stat_t
	if err != nil || unix.Stat(filepath.Join(hostRoot, "sys/fs", fs.kind, filepath.Base(device)), &st) != nil {
		return 0
	}
	return st.Ino
}

// mountedAs returns the filesystem that the record is about, if it is still mounted.
func (r record) mountedAs(hostRoot string, t table) *filesystem {
	fs := t.filesystems[r.Device]
	if fs == nil {
		return nil
	}
	if now := instance(hostRoot, fs); now != 0 && r.Instance != 0 && now != r.Instance {
		return nil
	}
	return fs
}

func (r record) name() string {
	return fmt.Sprintf("spent-%d-%d-%d.json", r.Device.Major, r.Device.Minor, r.Instance)
}

func (r record) save(dir string) error {
	if dir == "" {
		return fmt.Errorf("no folder is set for %s", r.name())
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, r.name()), data, 0o600, renameio.WithTempDir(dir))
}

// loadRecords leaves files that it cannot understand alone, and says so.
func loadRecords(dir string) (records []record, problems []string) {
	entries, _ := os.ReadDir(dir) // No folder, no records.
	for _, entry := range entries {
		if ok, _ := filepath.Match("spent-*.json", entry.Name()); !ok {
			continue
		}
		var r record
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		switch {
		case os.IsNotExist(err):
		case err != nil:
			problems = append(problems, fmt.Sprintf("record %s: %v", entry.Name(), err))
		case r.Version != recordVersion:
			problems = append(problems, fmt.Sprintf("record %s: unknown version %d", entry.Name(), r.Version))
		default:
			records = append(records, r)
		}
	}
	return records, problems
}
