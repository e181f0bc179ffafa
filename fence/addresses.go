package fence

import (
	"os"
	"slices"
	"sync"

	"github.com/picket-dev/picket/fence/internal/addresses"
	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// addressWatch tells the watcher of addresses about each host-network pod that a pass stops.
type addressWatch struct {
	*addresses.Watcher
	// noted has the paths of the held cgroups that have been looked at.
	noted map[string]bool
}

func (f *Fence) newAddressWatch() *addressWatch {
	cfg := addresses.Config{RunDir: f.cfg.RunDir, Held: f.heldByAny, Survived: survived, Logger: f.cfg.Logger}
	return &addressWatch{Watcher: addresses.NewWatcher(f.ctx, cfg)}
}

// update must precede the kill, since only a pod's processes say when it began. After
// findNetworks, it need not ask the pods that have a network of their own.
func (a *addressWatch) update(holds map[string]*hold, fresh bool) {
	noted := map[string]bool{}
	var asked []cgroups.Pod
	for path, h := range holds {
		noted[path] = h.action != Run && (a.noted[path] || !h.unnamed)
		ownNetwork := h.job != nil && closed(h.job.found) && h.job.ns != nil
		if noted[path] && !a.noted[path] && !ownNetwork {
			asked = append(asked, h.pod)
		}
	}
	a.noted = noted
	if len(asked) > 0 {
		within(procWait, func() bool {
			var all sync.WaitGroup
			for _, pod := range asked {
				all.Go(func() { a.note(pod) })
			}
			all.Wait()
			return true
		})
	}
	if fresh || len(holds) > 0 {
		a.Look()
	}
}

// note ignores a pod whose sandbox is not in the host's network namespace. It can block as proc.Oldest does.
func (a *addressWatch) note(pod cgroups.Pod) {
	pids := pod.Mains()
	its, itsErr := os.Stat(proc.Path(proc.Oldest(pids), "ns/net"))
	hosts, hostsErr := os.Stat("/proc/thread-self/ns/net")
	if itsErr != nil || hostsErr != nil || !os.SameFile(its, hosts) {
		return
	}
	var mains []proc.Process
	for _, pid := range pids {
		if p, found := proc.Find(pid); found {
			mains = append(mains, p)
		}
	}
	if len(mains) > 0 {
		a.Note(addresses.Pod{UID: pod.UID, Mains: mains})
	}
}

// heldByAny asks the cgroups, because the hold may be another process's.
func (f *Fence) heldByAny() (uids []string, err error) {
	tree, err := cgroups.Open(f.host("/sys/fs/cgroup"))
	if err != nil {
		return nil, err
	}
	inv, err := tree.Scan()
	for _, pod := range inv.Pods {
		if pod.Held() || pod.Freezing() {
			uids = append(uids, pod.UID)
		}
	}
	return uids, err
}

// survived tells a pod that was thawed from one that was killed, by whichever process.
// If /proc does not answer, the pod counts as killed, and its addresses stay watched.
func survived(mains []proc.Process) bool {
	alive, _ := within(procWait, func() bool {
		return !slices.ContainsFunc(mains, func(p proc.Process) bool {
			thread, found := p.Live()
			return !found || proc.Doomed(thread)
		})
	})
	return alive
}
