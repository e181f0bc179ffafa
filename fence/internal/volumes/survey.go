package volumes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/picket-dev/picket/fence/internal/proc"
	"github.com/picket-dev/picket/fence/internal/transport"
)

// Obstacle is why a volume's queued writes cannot be kept from it.
type Obstacle string

// The obstacles.
const (
	UnknownTransport Obstacle = "UnknownTransport"
	NoShutdown       Obstacle = "NoShutdown"
	SharedWithHost   Obstacle = "SharedWithHost"
)

// Volume is what a fence could do about one volume.
type Volume struct {
	// Name is that of the PersistentVolume, or of the pod's inline volume.
	Name string
	Pods []string
	// Obstacle is empty for a volume that can be fenced, and Detail explains it to people.
	Obstacle Obstacle
	Detail   string
	// ReadOnly volumes need no fence, but another's can stall or fail them.
	ReadOnly bool
	// Direct means that no seal reaches it, so that it has to be shut down.
	Direct bool
	// Lingers means that its seal stays until the kubelet or an operator has acted.
	Lingers bool
	// Volumes with a name in common in Stalls are sealed together, and in Fails are given up together.
	Stalls, Fails []string
}

// Survey describes the node's volumes at one moment.
type Survey struct {
	Volumes []Volume
	// Started lists the pods that had begun to run by then. The kubelet mounts
	// every volume of a pod before that, so Volumes has all of theirs.
	Started []string
}

// Pod is a pod that has a cgroup.
type Pod interface {
	Tasks() ([]int, error)
	// Mains returns one process of each container.
	Mains() []int
}

// finding is a Volume with what it takes to act on it.
type finding struct {
	Volume
	way transport.Transport
	// failsHost means that failing its queue would fail a filesystem of the host's too.
	failsHost bool
	// departed means that no pod has it mounted any more. It matters only to pods that may be replaced all the same.
	departed bool
}

// surveyor traces the node's volumes. One goroutine owns it, which a stuck process can hold
// up. Until that goes on, no new pod is known to have started, and so none is released.
type surveyor struct {
	hostRoot string
	files    files
	pods     func() map[string]Pod
	started  map[string]bool
	// kubelets has every folder of the kubelet's that a table has shown.
	kubelets []string
}

// survey also reports whether something is to be expected that changes no mount.
func (s *surveyor) survey() (result *surveyed, unsettled bool, err error) {
	pods := s.pods()
	maps.DeleteFunc(s.started, func(uid string, _ bool) bool { return pods[uid] == nil })
	for uid, pod := range pods {
		if !s.started[uid] {
			tasks, _ := pod.Tasks() // A pod that cannot be read is not known to have started.
			s.started[uid] = len(tasks) > 0
		}
		unsettled = unsettled || !s.started[uid]
	}
	// Only a table that is read now has every volume of the pods that have started.
	recorded := s.files.keys(wayRecords)
	t, err := readTable(s.hostRoot)
	if err != nil {
		return nil, true, err
	}
	tracer := transport.NewTracer(s.hostRoot, t.mounts)
	result = &surveyed{findings: map[string]*finding{}}
	for key, fs := range t.byKey {
		if fs.name == "" {
			continue
		}
		if f := s.examine(tracer, key, fs); f == nil {
			result.harmless = append(result.harmless, key)
		} else {
			result.findings[key] = f
			unsettled = unsettled || f.Obstacle == UnknownTransport || f.way.Sealable()
		}
	}
	s.kubelets = slices.Compact(slices.Sorted(slices.Values(append(s.kubelets, t.kubelets...))))
	for _, key := range recorded {
		if fs := t.byKey[key]; fs != nil && fs.name != "" {
			continue
		}
		if f := s.departed(key, t); f != nil {
			result.findings[key] = f
		}
	}
	result.heedHost(tracer, t)
	for _, key := range slices.Sorted(maps.Keys(result.findings)) {
		if f := result.findings[key]; !f.departed {
			result.Volumes = append(append(result.Volumes, f.Volume), s.latecomers(key, f)...)
		}
	}
	if shares := hostShares(t); len(shares) > 0 {
		result.Volumes, unsettled = append(result.Volumes, usedThroughHost(shares, pods)...), true
	}
	for _, uid := range slices.Sorted(maps.Keys(s.started)) {
		if s.started[uid] {
			result.Started = append(result.Started, uid)
		}
	}
	return result, unsettled, nil
}

// surveyed is a Survey with its findings, by the volumes' keys. Nothing changes it once it is made.
type surveyed struct {
	Survey
	findings map[string]*finding
	// harmless lists the other volumes.
	harmless []string
}

func trace(tracer *transport.Tracer, fs *filesystem) (transport.Transport, error) {
	if fs.info == nil {
		return tracer.Block(fs.id)
	}
	return tracer.Filesystem(fs.info)
}

// examine returns nil for a volume that holds nothing for another node.
func (s *surveyor) examine(tracer *transport.Tracer, key string, fs *filesystem) *finding {
	record := s.files.known(key)
	known := record.Transport
	way, err := trace(tracer, fs)
	if err == nil {
		way, err = tracer.Confirm(way, known)
	}
	// Failing a queue ends its clients and connections.
	sealed, _ := load[sealRecord](s.files, sealRecords, key)
	if way = way.With(known); known.Sealable() && (errors.Is(err, transport.ErrUnseen) || sealed.Stage != holding) {
		err = nil
	}
	f := newFinding(fs, way)
	folderOfHost := fs.foreign != "" && fs.info != nil && len(fs.points) == 0
	switch {
	case err == nil && !way.Sealable() && (!way.Direct || folderOfHost):
		return nil
	case f.ReadOnly:
	case err != nil:
		f.Obstacle, f.Detail = UnknownTransport, err.Error()
	case fs.foreign != "":
		f.Obstacle, f.Detail = SharedWithHost, fmt.Sprintf("it is also mounted at %q", fs.foreign)
	case way.Sealable():
	case fs.kind() != "ext4" && fs.kind() != "xfs":
		f.Obstacle, f.Detail = NoShutdown, "no seal reaches it, only ext4 and xfs can be shut down, and it is "+fs.kind()
	case len(fs.points) == 0:
		f.Obstacle, f.Detail = NoShutdown, "no seal reaches it, and it is only a folder of a filesystem"
	}
	if f.Obstacle == "" && !f.ReadOnly {
		// A disk can be shut down without its record.
		if err := s.files.remember(key, f, record); err != nil && !f.Direct {
			f.Obstacle, f.Detail = UnknownTransport, err.Error()
		}
	}
	return f
}

// latecomers names the pods that have mounted a volume since its seal was opened for good.
func (s *surveyor) latecomers(key string, f *finding) []Volume {
	r, err := load[sealRecord](s.files, sealRecords, key)
	late := slices.DeleteFunc(slices.Clone(f.Pods), func(uid string) bool { return slices.Contains(r.Pods, uid) })
	if err != nil || r.Stage != emptied || len(late) == 0 {
		return nil
	}
	return []Volume{{Name: f.Name, Pods: late, Obstacle: NoShutdown, Detail: "it cannot be sealed again until the pods that gave it up have unmounted it"}}
}

func newFinding(fs *filesystem, way transport.Transport) *finding {
	return &finding{way: way, failsHost: fs.foreign != "", Volume: Volume{
		Name: fs.name, Pods: fs.pods, ReadOnly: !fs.writable(), Direct: !way.Sealable(), Lingers: way.Lingers(),
		Stalls: way.Stalls(), Fails: append(way.Fails(), fs.id.String()),
	}}
}

// heedHost finds the volumes whose seal would also hold up a filesystem of the host's.
func (s *surveyed) heedHost(tracer *transport.Tracer, t table) {
	var sealable []*finding
	var owned []transport.Device
	for _, f := range s.findings {
		if f.way.Sealable() {
			sealable, owned = append(sealable, f), append(owned, f.way.Owns...)
		}
	}
	if len(sealable) == 0 {
		return
	}
	heed := func(what string, way transport.Transport) {
		for _, f := range sealable {
			if len(f.way.Clients) > 0 && len(way.Clients) == 0 {
				way = tracer.WithClients(way)
			}
			f.failsHost = f.failsHost || overlap(f.Fails, way.Fails())
			if f.Obstacle == "" && !f.ReadOnly && overlap(f.Stalls, way.Stalls()) {
				f.Obstacle, f.Detail = SharedWithHost, fmt.Sprintf("the host's %s is on the same storage", what)
			}
		}
	}
	// Most have no transport that picket knows, and so none in common with a volume.
	for _, m := range t.mounts {
		fs := t.filesystems[transport.Device{Major: uint32(m.Major), Minor: uint32(m.Minor)}]
		if fs != nil && fs.foreign == m.Mountpoint && !slices.Contains(owned, fs.id) {
			way, _ := trace(tracer, fs)
			heed(strconv.Quote(fs.foreign), way)
		}
	}
	heed("swap", tracer.Swap())
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// hostShares lists the network filesystems that the host has mounted for itself, where
// other nodes may have them too. One that holds the kubelet's folder is this node's alone.
func hostShares(t table) map[transport.Device]*filesystem {
	shares := map[transport.Device]*filesystem{}
	for id, fs := range t.filesystems {
		holdsKubelet := slices.ContainsFunc(t.kubelets, func(folder string) bool {
			return strings.HasPrefix(folder+"/", strings.TrimSuffix(fs.foreign, "/")+"/")
		})
		if fs.foreign != "" && transport.Remote(fs.kind()) && fs.writable() && !holdsKubelet {
			shares[id] = fs
		}
	}
	return shares
}

// usedThroughHost finds the pods that write to such a filesystem through a hostPath,
// which shows only in their containers' own mount tables.
func usedThroughHost(shares map[transport.Device]*filesystem, pods map[string]Pod) (volumes []Volume) {
	for _, uid := range slices.Sorted(maps.Keys(pods)) {
		for _, pid := range pods[uid].Mains() {
			mounts, _ := transport.ReadMounts(proc.Path(pid, "mountinfo")) // A process that is gone writes nothing.
			for _, m := range mounts {
				if fs := shares[transport.Device{Major: uint32(m.Major), Minor: uint32(m.Minor)}]; fs != nil && strings.HasPrefix(m.Options, "rw") {
					volumes = append(volumes, Volume{
						Name: fs.foreign, Pods: []string{uid}, Obstacle: SharedWithHost, Detail: "it is a part of the host's own " + fs.kind() + " mount",
					})
				}
			}
		}
	}
	return volumes
}
