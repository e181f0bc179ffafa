package volumes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// wayRecord is a volume as it was last found fit for a fence. A process that starts when the
// storage is already cut off could not find its transport. And nothing else says whose it was
// once the kubelet has begun to unmount it, although that unmount may wait on a full queue.
type wayRecord struct {
	versioned
	Volume    string              `json:"volume"`
	Pods      []string            `json:"pods"`
	Transport transport.Transport `json:"transport"`
}

// known is empty if no process has found the volume yet.
func (dir files) known(key string) wayRecord {
	if r, err := load[wayRecord](dir, wayRecords, key); err == nil {
		return r
	}
	return wayRecord{}
}

func (dir files) remember(key string, f *finding, old wayRecord) error {
	if slices.Equal(f.Pods, old.Pods) && f.way.Equal(old.Transport) {
		return nil
	}
	if err := dir.save(wayRecords, key, wayRecord{versioned{recordVersion}, f.Name, f.Pods, f.way}); err != nil {
		return fmt.Errorf("record its transport: %w", err)
	}
	return nil
}

// departed returns a volume that no pod has mounted any more, for as long as the kubelet keeps the
// folder of one of its last pods. That is until it knows that the pod has left the API.
func (s *surveyor) departed(key string, t table) *finding {
	r := s.files.known(key)
	hasFolder := func(uid string) bool {
		return slices.ContainsFunc(s.kubelets, func(folder string) bool {
			_, err := os.Lstat(filepath.Join(s.hostRoot, folder, "pods", uid))
			return !os.IsNotExist(err)
		})
	}
	if len(s.kubelets) > 0 && !slices.ContainsFunc(r.Pods, hasFolder) {
		s.files.remove(wayRecords, key)
		return nil
	}
	fs := filesystem{name: r.Volume, pods: r.Pods}
	if mounted := t.byKey[key]; mounted != nil {
		fs.id, fs.foreign = mounted.id, mounted.foreign
	}
	f := newFinding(&fs, r.Transport)
	f.departed = true
	return f
}
