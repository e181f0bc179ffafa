package fence

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/picket-dev/picket/fence/internal/runtime"
)

const (
	// reapPause separates rounds, so that pods which die one by one share them.
	reapPause = 250 * time.Millisecond
	reapRetry = time.Second
	// learnTick is the first wait before asking again about a pod that has no
	// sandbox yet. It doubles up to learnLimit.
	learnTick  = 2 * time.Second
	learnLimit = 5 * time.Minute
)

// reaper is step 3, and all else that talks to containerd. No verdict waits for it.
type reaper struct {
	cfg    Config
	names  *names
	placed *placement
	work   signal

	mu       sync.Mutex
	present  map[string]bool
	killed   map[string]bool
	reaped   map[string]bool
	problems []string
	abort    context.CancelFunc
}

func newReaper(ctx context.Context, cfg Config, names *names, placed *placement, changed signal) *reaper {
	r := &reaper{cfg: cfg, names: names, placed: placed, work: newSignal(), reaped: map[string]bool{}, abort: func() {}}
	go func() {
		var again <-chan time.Time
		wait := learnTick
		for {
			select {
			case <-ctx.Done():
				return
			case <-r.work:
				wait = learnTick
			case <-again:
				wait = min(2*wait, learnLimit)
			}
			unreaped, unnamed := r.round(ctx)
			changed.raise()
			pause := learnTick
			switch again = nil; {
			case unreaped:
				again, pause = time.After(reapRetry), reapPause
			case unnamed:
				again = time.After(wait)
			}
			r.rest(ctx, pause)
		}
	}()
	return r
}

// rest spares containerd a listing for each pod of a burst. Pods to reap cut it short.
func (r *reaper) rest(ctx context.Context, pause time.Duration) {
	for ; pause > 0; pause -= reapPause {
		select {
		case <-ctx.Done():
			return
		case <-time.After(reapPause):
		}
		r.mu.Lock()
		due := len(r.killed) > len(r.reaped)
		r.mu.Unlock()
		if due {
			return
		}
	}
}

// update must precede the lifting of a hold: it aborts a round that could
// otherwise kill the pod's next containers.
func (r *reaper) update(present, killed map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid := range r.killed {
		if !killed[uid] {
			r.abort()
			delete(r.reaped, uid)
			r.problems = nil
		}
	}
	if !maps.Equal(present, r.present) || !maps.Equal(killed, r.killed) {
		r.work.raise()
	}
	r.present, r.killed = present, killed
}

func (r *reaper) currentProblems() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problems
}

// round reports what is left to do.
func (r *reaper) round(ctx context.Context) (unreaped, unnamed bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.mu.Lock()
	present, killed, due := r.present, r.killed, maps.Clone(r.killed)
	known := func() bool { return r.names.hasSandboxes(present) && r.placed.covers(present, killed) }
	maps.DeleteFunc(due, func(uid string, _ bool) bool { return r.reaped[uid] })
	r.abort = cancel
	r.mu.Unlock()
	if len(due) == 0 && known() {
		return false, false
	}

	var failed map[string]error
	session, err := runtime.Open(ctx, r.cfg.HostRoot, r.cfg.RuntimeSocket, present)
	if err == nil {
		defer session.Close()
		r.names.learnSandboxes(session.Containers, present)
		failed = session.Reap(ctx, due)
		r.placed.judge(ctx, session)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.problems = nil
	switch {
	case ctx.Err() != nil:
	case err == nil:
		for _, uid := range slices.Sorted(maps.Keys(due)) {
			if failed[uid] == nil {
				r.reaped[uid] = true
			} else {
				r.problems = append(r.problems, fmt.Sprintf("pod %s: %v", uid, failed[uid]))
			}
		}
	case len(due) > 0:
		r.problems = []string{"not reaped: " + err.Error()}
	}
	return len(r.killed) > len(r.reaped), !known()
}
