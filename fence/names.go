package fence

import (
	"context"
	"maps"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/picket-dev/picket/fence/internal/hostpath"
	"github.com/picket-dev/picket/fence/internal/runtime"
)

// apiUID is the form of every UID that an apiserver gives out.
var apiUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// identity is what the node knows of a pod without the API.
type identity struct {
	namespace string
	static    bool
}

// names learns pods' identities from the kubelet's log folders and from
// containerd's sandboxes. A pod can influence neither. The disk is read in a
// goroutine of its own, because it may hang.
type names struct {
	refresh signal

	mu        sync.Mutex
	logs      map[PodUID]identity
	sandboxes map[PodUID]identity
	readAt    time.Time     // when the last finished reading began
	read      chan struct{} // closed when the next one ends
}

func newNames(ctx context.Context, hostRoot string, changed signal) *names {
	n := &names{refresh: newSignal(), sandboxes: map[PodUID]identity{}, read: make(chan struct{})}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-n.refresh:
				if n.readLogs(hostpath.Resolve(hostRoot, "/var/log/pods")) {
					changed.raise()
				}
			}
		}
	}()
	return n
}

// readLogs reports whether it learnt of a new pod. The kubelet makes the folder
// <namespace>_<name>_<uid> before it asks for the pod's sandbox.
func (n *names) readLogs(dir string) (learnt bool) {
	began := time.Now()
	entries, err := os.ReadDir(dir)
	logs := make(map[PodUID]identity, len(entries))
	for _, entry := range entries {
		if parts := strings.Split(entry.Name(), "_"); len(parts) == 3 {
			logs[PodUID(parts[2])] = identity{namespace: parts[0]}
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil {
		for uid := range logs {
			_, known := n.logs[uid]
			learnt = learnt || !known
		}
		n.logs = logs
	}
	n.readAt = began
	close(n.read)
	n.read = make(chan struct{})
	return learnt
}

// learnSandboxes remembers a pod for as long as it is present, also while the
// kubelet replaces its sandbox.
func (n *names) learnSandboxes(containers []runtime.Container, present map[string]bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range containers {
		if c.Namespace != "" {
			n.sandboxes[PodUID(c.PodUID)] = identity{namespace: c.Namespace, static: c.Static}
		}
	}
	maps.DeleteFunc(n.sandboxes, func(uid PodUID, _ identity) bool { return !present[string(uid)] })
}

func (n *names) hasSandboxes(pods map[string]bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for uid := range pods {
		if _, ok := n.sandboxes[PodUID(uid)]; !ok {
			return false
		}
	}
	return true
}

func (n *names) lookup(uid PodUID) (identity, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if id, ok := n.sandboxes[uid]; ok {
		return id, true
	}
	id, ok := n.logs[uid]
	return id, ok
}

// await reports whether the log folders have been read since the given time,
// and waits for that no later than the deadline.
func (n *names) await(since, deadline time.Time) bool {
	for {
		n.mu.Lock()
		fresh, read := !n.readAt.Before(since), n.read
		n.mu.Unlock()
		if fresh {
			return true
		}
		n.refresh.raise()
		select {
		case <-read:
		case <-time.After(time.Until(deadline)):
			return false
		}
	}
}
