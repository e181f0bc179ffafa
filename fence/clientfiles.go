package fence

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/picket-dev/picket/fence/internal/network"
)

const (
	clientsPattern = "clients-*.json"
	clientsVersion = 1
)

// clientsRecord lists the clients of one kill that have not answered yet.
type clientsRecord struct {
	Version int              `json:"version"`
	Clients []network.Client `json:"clients"`
}

// clientFiles is how the process that kills tells the one that lives at the heal about
// clients. Each kill has a file of its own, so no process waits for another's lock. If
// two rewrite one at once, a client that has answered is only probed again.
type clientFiles struct {
	dir string

	mu sync.Mutex
	// unsaved has the lists that could not be written, which this process still serves.
	unsaved map[string][]network.Client
}

// load returns each list by its file's name. A file that cannot be understood has a nil list.
func (f *clientFiles) load() map[string][]network.Client {
	lists := map[string][]network.Client{}
	names, _ := fs.Glob(os.DirFS(f.dir), clientsPattern) // The pattern is valid.
	for _, name := range names {
		var r clientsRecord
		data, err := os.ReadFile(filepath.Join(f.dir, name))
		if err != nil || json.Unmarshal(data, &r) != nil || r.Version != clientsVersion {
			r.Clients = nil
		}
		lists[name] = slices.DeleteFunc(r.Clients, func(c network.Client) bool {
			return !c.Addr.IsValid() || c.Addr.Addr().BitLen() != c.Dialled.Addr().BitLen()
		})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(lists, f.unsaved)
	return lists
}

// save removes the file if the list is empty.
func (f *clientFiles) save(name string, list []network.Client) error {
	err := f.write(name, list)
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.unsaved, name); err != nil && len(list) > 0 {
		f.unsaved[name] = list
	}
	return err
}

func (f *clientFiles) write(name string, list []network.Client) error {
	path := filepath.Join(f.dir, name)
	switch {
	case f.dir == "":
		return errors.New("no run folder is set")
	case len(list) == 0:
		return os.RemoveAll(path)
	}
	data, err := json.Marshal(clientsRecord{clientsVersion, list})
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(f.dir, 0o700), renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(f.dir)))
}
