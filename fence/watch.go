package fence

import (
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watch runs a pass whenever the pod tree changes, a worker has news, or the
// last pass asked for one. Without inotify it falls back to polling.
func (f *Fence) watch() {
	defer close(f.stopped)
	var watcher *fsnotify.Watcher
	timer := time.NewTimer(0)
	defer timer.Stop()
	if w, err := fsnotify.NewWatcher(); err != nil {
		f.cfg.Logger.Warn("Cannot watch cgroups; polling instead", "error", err)
	} else {
		watcher = w
		defer func() { _ = w.Close() }()
		go f.forward(w)
	}
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-f.wake:
		case <-timer.C:
		}
		f.mu.Lock()
		var p plan
		if f.ctx.Err() == nil {
			p = f.pass(false)
		}
		f.mu.Unlock()
		added, complete := setWatches(watcher, p.dirs)
		switch {
		case added:
			p.next = 0 // Something may have changed between the scan and the watch.
		case !complete:
			p.next = min(p.next, searchTick)
		}
		timer.Reset(p.next)
	}
}

// forward treats an error, which is a lost event, like an event.
func (f *Fence) forward(w *fsnotify.Watcher) {
	for open := true; open; f.wake.raise() {
		select {
		case _, open = <-w.Events:
		case _, open = <-w.Errors:
		}
	}
}

func setWatches(w *fsnotify.Watcher, dirs []string) (added, complete bool) {
	if w == nil {
		return false, false
	}
	complete = true
	watched := w.WatchList()
	for _, dir := range watched {
		if !slices.Contains(dirs, dir) {
			_ = w.Remove(dir) // It fails only if the watch has ended by itself.
		}
	}
	for _, dir := range dirs {
		// Adding a watch again renews it, should the cgroup have been made anew.
		if err := w.Add(dir); err != nil {
			complete = false
		} else if !slices.Contains(watched, dir) {
			added = true
		}
	}
	return added, complete
}
