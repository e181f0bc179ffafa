// Package addresses takes from the host an address that a stopped host-network pod has
// left on it, once another machine has taken that address over.
//
// The kernel does not record who added an address, so a removal needs two kinds of evidence.
// The address is a suspect: it is younger than the pod, and the host does not depend on it
// (host.go). And it has a rival: another machine on its link claims it (rivals.go).
package addresses

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/proc"
)

const (
	// heldPace is the time between probes while a pod is held. A node that was cut off
	// yields at most twice this long after its link returns.
	heldPace = 250 * time.Millisecond
	// The watch on a killed pod's addresses outlasts its hold by linger, at lingerPace,
	// because the pod's replacement may be slow to start.
	linger     = 10 * time.Minute
	lingerPace = 2 * time.Second
)

// Config says how a Watcher learns what has become of a pod.
type Config struct {
	// RunDir is the folder through which picket's processes share their suspects.
	RunDir string
	// Held lists the UIDs of the pods that any picket process holds.
	Held func() ([]string, error)
	// Survived reports whether all of the processes still run. It must not hang.
	Survived func([]proc.Process) bool
	Logger   *slog.Logger
}

// Pod is a host-network pod as it was when a fence stopped it.
type Pod struct {
	UID string `json:"uid"`
	// Mains has the first process of each container, and is never empty.
	Mains []proc.Process `json:"mains"`
}

// start is when the pod's oldest process began, in hundredths of a second on the boot clock.
func (p Pod) start() uint64 {
	start := p.Mains[0].Start
	for _, main := range p.Mains {
		start = min(start, main.Start)
	}
	return start
}

// Watcher looks for rivals in the background. While there is no suspect, it has
// no socket and no timer. Its methods never block.
type Watcher struct {
	// Stopped is closed once the context has ended, and the suspects of every noted pod are stored.
	Stopped chan struct{}

	cfg  Config
	work chan struct{}

	mu      sync.Mutex
	pending []Pod

	// Only run uses these.
	records records
	prober  prober
	problem string
}

// NewWatcher does nothing until Note or Look is called.
func NewWatcher(ctx context.Context, cfg Config) *Watcher {
	w := &Watcher{Stopped: make(chan struct{}), cfg: cfg, work: make(chan struct{}, 1), records: records{dir: cfg.RunDir, unsaved: map[string]record{}}}
	go w.run(ctx)
	return w
}

// Note starts to watch the addresses that a pod may have added. Call it as soon as the pod is held.
func (w *Watcher) Note(pod Pod) {
	w.mu.Lock()
	w.pending = append(w.pending, pod)
	w.mu.Unlock()
	w.Look()
}

// Look takes up the suspects that other processes have noted.
func (w *Watcher) Look() {
	select {
	case w.work <- struct{}{}:
	default:
	}
}

func (w *Watcher) run(ctx context.Context) {
	defer close(w.Stopped)
	for ctx.Err() == nil {
		select {
		case <-w.work:
		case <-ctx.Done():
		}
		for again := true; again; {
			// A pod that was noted before the context ended is still stored, for the next process.
			err := w.notePending()
			again = ctx.Err() == nil && (err != nil || len(w.records.load()) > 0)
			if again {
				err = errors.Join(err, w.round(ctx))
			}
			if w.report(err); err != nil && again {
				time.Sleep(heldPace)
			}
		}
		w.prober.close()
	}
}

// report logs a problem once for as long as it lasts.
func (w *Watcher) report(err error) {
	if err == nil {
		w.problem = ""
	} else if err.Error() != w.problem {
		w.problem = err.Error()
		w.cfg.Logger.Warn("Trouble watching the addresses of stopped host-network pods", "error", err)
	}
}

func (w *Watcher) waiting() []Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.pending)
}

// notePending leaves the pods pending if the kernel does not answer.
func (w *Watcher) notePending() error {
	pods := w.waiting()
	if len(pods) == 0 {
		return nil
	}
	h, err := survey()
	if err != nil {
		return err
	}
	now, known := readClocks(), w.records.load()
	for _, pod := range pods {
		r := record{Version: recordVersion, Pod: pod}
		// The first note of a hold stands, since a stopped pod adds no address.
		if old, found := known[r.name()]; found && old.Until == 0 {
			continue
		}
		if r.Suspects, err = h.removable(h.addedAfter(pod.start(), now)); err != nil {
			return err
		}
		if len(r.Suspects) > 0 {
			w.cfg.Logger.Info("Watching addresses that a stopped host-network pod may have added", "pod", pod.UID, "addresses", r.Suspects)
			w.report(w.records.save(r))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = w.pending[len(pods):]
	return nil
}

// round probes for every suspect, removes those that have a rival, and ends the watches that are over.
func (w *Watcher) round(ctx context.Context) error {
	// The records are read first, so that none is newer than the addresses and holds that it is compared with.
	known := w.records.load()
	h, surveyErr := survey()
	held, heldErr := w.cfg.Held()
	if err := errors.Join(surveyErr, heldErr); err != nil {
		return err
	}
	pace, now, suspects := lingerPace, clock(unix.CLOCK_BOOTTIME), map[address]bool{}
	for _, r := range known {
		left := slices.DeleteFunc(slices.Clone(r.Suspects), func(a address) bool { return !h.has(a) })
		until := r.Until
		switch {
		case len(left) == 0:
			w.records.remove(r)
			continue
		case slices.Contains(held, r.Pod.UID):
			pace, until = heldPace, 0
		case until == 0 && w.cfg.Survived(r.Pod.Mains):
			// The pod has resumed, and manages its addresses again after this round.
			pace = heldPace
			defer w.records.remove(r)
		case until == 0:
			until = now + linger
		case until <= now:
			w.records.remove(r)
			continue
		}
		if until != r.Until {
			r.Until = until
			w.report(w.records.save(r))
		}
		for _, a := range left {
			suspects[a] = true
		}
	}
	if len(suspects) == 0 {
		// The wait keeps a file that cannot be removed from making a busy loop.
		pace = heldPace
	}
	all := slices.Collect(maps.Keys(suspects))
	rivals, err := w.prober.rivals(h, all, pace, func() bool { return ctx.Err() != nil || len(w.waiting()) > 0 })
	return errors.Join(err, w.yield(all, rivals))
}

// yield checks each suspect again before it removes it, since the host may have come to depend on it.
func (w *Watcher) yield(suspects []address, rivals map[address]mac) error {
	if len(rivals) == 0 {
		return nil
	}
	h, err := survey()
	if err != nil {
		return err
	}
	removable, err := h.removable(suspects)
	for _, a := range removable {
		rival, found := rivals[a]
		if !found {
			continue
		}
		removed, removeErr := a.remove()
		if err = errors.Join(err, removeErr); removed {
			w.cfg.Logger.Warn("Removed an address that a stopped host-network pod left behind, because another machine claims it",
				"address", a.Prefix, "link", h.links[a.Link].Name, "rival", rival.String())
		}
	}
	return err
}
