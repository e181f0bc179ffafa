package volumes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// recordVersion is that of every kind of record.
const recordVersion = 1

// The kinds of record. Each is a file named KIND-KEY.json.
const (
	spentRecords = "spent"
	sealRecords  = "seal"
	wayRecords   = "transport"
)

// saveWait is how long a fence waits for a record. The folder is meant to be a
// tmpfs, and if it hangs all the same, the fence goes ahead.
const saveWait = 250 * time.Millisecond

// files is the folder through which picket's processes tell each other about volumes.
type files string

// versioned begins every record.
type versioned struct {
	Version int `json:"version"`
}

func (v versioned) version() int { return v.Version }

type anyRecord interface{ version() int }

func (dir files) path(kind, key string) string {
	return filepath.Join(string(dir), kind+"-"+key+".json")
}

func (dir files) save(kind, key string, r anyRecord) error {
	if dir == "" {
		return fmt.Errorf("no folder is set for %s", dir.path(kind, key))
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	saved := make(chan error, 1)
	go func() {
		saved <- errors.Join(os.MkdirAll(string(dir), 0o700), renameio.WriteFile(dir.path(kind, key), data, 0o600, renameio.WithTempDir(string(dir))))
	}()
	select {
	case err := <-saved:
		return err
	case <-time.After(saveWait):
		return os.ErrDeadlineExceeded
	}
}

// remove leaves a record that it cannot remove, which is tried again with the next reading.
func (dir files) remove(kind, key string) { _ = os.Remove(dir.path(kind, key)) }

func (dir files) keys(kind string) (keys []string) {
	entries, _ := os.ReadDir(string(dir)) // No folder, no records.
	for _, entry := range entries {
		rest, isKind := strings.CutPrefix(entry.Name(), kind+"-")
		if key, isRecord := strings.CutSuffix(rest, ".json"); isKind && isRecord {
			keys = append(keys, key)
		}
	}
	return keys
}

func load[R anyRecord](dir files, kind, key string) (r R, err error) {
	data, err := os.ReadFile(dir.path(kind, key))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.version() != recordVersion {
		err = fmt.Errorf("unknown version %d", r.version())
	}
	return r, err
}

// loadAll leaves files that it cannot understand alone, and says so.
func loadAll[R anyRecord](dir files, kind string) (records map[string]R, problems []string) {
	records = map[string]R{}
	for _, key := range dir.keys(kind) {
		switch r, err := load[R](dir, kind, key); {
		case err == nil:
			records[key] = r
		case !errors.Is(err, fs.ErrNotExist):
			problems = append(problems, fmt.Sprintf("record %s: %v", filepath.Base(dir.path(kind, key)), err))
		}
	}
	return records, problems
}
