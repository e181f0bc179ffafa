package network

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/hostpath"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// Net names a network namespace by its inode number, which every process can use.
type Net uint64

// Host is the caller's own namespace.
const Host Net = 0

// errNetGone means that nothing holds the namespace any more, so nothing leaves it.
var errNetGone = errors.New("the network namespace is gone")

// NetOf returns the namespace of a process.
func NetOf(pid int) (Net, error) { return netAt(proc.Path(pid, "ns/net")) }

func netAt(path string) (Net, error) {
	var its, own unix.Stat_t
	if err := errors.Join(unix.Stat(path, &its), unix.Stat("/proc/thread-self/ns/net", &own)); err != nil {
		return 0, err
	}
	switch {
	case its.Dev != own.Dev:
		return 0, errNetGone
	case its.Ino == own.Ino:
		return Host, nil
	}
	return Net(its.Ino), nil
}

// Nets is a view of the node's network namespaces, taken when one other than the
// host's is first needed. Make a new one for each piece of work.
type Nets struct{ paths func() map[Net][]string }

// NewNets finds namespaces through their processes, and where runtimes mount them.
func NewNets(hostRoot string) Nets {
	return Nets{sync.OnceValue(func() map[Net][]string {
		candidates, _ := filepath.Glob(filepath.Join(hostpath.Resolve(hostRoot, "/var/run/netns"), "*")) // The pattern is valid.
		for _, pid := range proc.All() {
			candidates = append(candidates, proc.Path(pid, "ns/net"))
		}
		paths := map[Net][]string{}
		for _, path := range candidates {
			if net, err := netAt(path); err == nil && net != Host {
				paths[net] = append(paths[net], path)
			}
		}
		return paths
	})}
}

// Pods lists every namespace but the host's.
func (n Nets) Pods() (nets []Net) {
	for net := range n.paths() {
		nets = append(nets, net)
	}
	return nets
}

// open returns nil for the host's namespace.
func (n Nets) open(net Net) (*Namespace, error) {
	if net == Host {
		return nil, nil
	}
	for _, path := range n.paths()[net] {
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		var st unix.Stat_t
		if unix.Fstat(int(file.Fd()), &st) == nil && Net(st.Ino) == net {
			return &Namespace{file}, nil
		}
		_ = file.Close()
	}
	return nil, errNetGone
}

func (n Nets) dial(net Net, protocol int) (*socket, error) {
	ns, err := n.open(net)
	switch {
	case err != nil:
		return nil, err
	case ns == nil:
		return dial(protocol)
	}
	defer ns.Close()
	return ns.dial(protocol)
}
