package addresses

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

const recordVersion = 1

// record is the watch on one run of one pod. Each has its own file, so that processes
// need no lock, which one of them could hold while it is stalled.
type record struct {
	Version  int       `json:"version"`
	Pod      Pod       `json:"pod"`
	Suspects []address `json:"suspects"`
	// Until is when the watch ends, on the boot clock. It is 0 while the pod is held.
	Until time.Duration `json:"untilNs,omitempty"`
}

func (r record) name() string { return fmt.Sprintf("addresses-%s-%d.json", r.Pod.UID, r.Pod.start()) }

// records is the run folder, together with what this process could not write to it.
type records struct {
	dir     string
	unsaved map[string]record
}

// load returns the records by name. It leaves alone a file that it does not understand.
func (s records) load() map[string]record {
	all := map[string]record{}
	names, _ := fs.Glob(os.DirFS(s.dir), "addresses-*.json") // Only a bad pattern fails.
	for _, name := range names {
		var r record
		data, err := os.ReadFile(filepath.Join(s.dir, name))
		if err != nil || json.Unmarshal(data, &r) != nil {
			continue
		}
		if r.Version == recordVersion && len(r.Pod.Mains) > 0 && r.name() == name {
			all[name] = r
		}
	}
	maps.Copy(all, s.unsaved)
	return all
}

// save keeps the record for this process even if it returns an error.
func (s records) save(r record) error {
	s.unsaved[r.name()] = r
	data, err := json.Marshal(r)
	if err = errors.Join(err, os.MkdirAll(s.dir, 0o700)); err == nil {
		err = renameio.WriteFile(filepath.Join(s.dir, r.name()), data, 0o600, renameio.WithTempDir(s.dir))
	}
	if err != nil {
		return fmt.Errorf("record the suspects for other processes: %w", err)
	}
	delete(s.unsaved, r.name())
	return nil
}

// remove leaves a file that it cannot remove, which the next round finds again.
func (s records) remove(r record) {
	delete(s.unsaved, r.name())
	_ = os.Remove(filepath.Join(s.dir, r.name()))
}
