package fence

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/picket-dev/picket/fence/internal/proc"
	"github.com/picket-dev/picket/fence/internal/runtime"
	"github.com/picket-dev/picket/fence/internal/volumes"
)

// placement knows whether the runtime runs each pod in its cgroup. Where it does not, an empty
// cgroup is no stopped pod. A pod counts as inside if any of its tasks is, since a
// privileged container may leave by itself, as picket's agent does.
type placement struct {
	cgroups func() map[string]volumes.Pod

	mu sync.Mutex
	// inside has the pods that have been judged.
	inside map[string]bool
}

// judge looks at each pod once, as soon as it has a task that runs.
func (p *placement) judge(ctx context.Context, session *runtime.Session) {
	pods := p.cgroups()
	p.mu.Lock()
	inside := maps.Clone(p.inside)
	p.mu.Unlock()
	maps.DeleteFunc(inside, func(uid string, _ bool) bool { return pods[uid] == nil })
	for uid, pod := range pods {
		if _, judged := inside[uid]; judged {
			continue
		}
		pids, err := session.Running(ctx, uid)
		tasks, tasksErr := pod.Tasks()
		switch {
		case slices.ContainsFunc(pids, func(pid int) bool { return slices.Contains(tasks, pid) }):
			inside[uid] = true
		case err == nil && tasksErr == nil && len(pids) > 0 && !slices.ContainsFunc(pids, proc.Doomed):
			inside[uid] = false
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inside = inside
}

// covers reports whether all of the pods have been judged, but for those that are being killed.
func (p *placement) covers(pods, killed map[string]bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for uid := range pods {
		if _, judged := p.inside[uid]; !judged && !killed[uid] {
			return false
		}
	}
	return true
}

func (p *placement) sorted(present map[string]bool) (inside, outside []PodUID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(p.inside)) {
		switch {
		case !present[uid]:
		case p.inside[uid]:
			inside = append(inside, PodUID(uid))
		default:
			outside = append(outside, PodUID(uid))
		}
	}
	return inside, outside
}
