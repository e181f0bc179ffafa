package volumes

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
)

// retryAfter is the wait before a failed shutdown is tried again.
const retryAfter = time.Second

// Status describes the node's volumes at one reading of the mount table.
type Status struct {
	// Safe means that no discarded pod has dirty pages that could reach a volume
	// after it has moved.
	Safe           bool
	Problems       []string
	Present, Spent []string
}

// Keeper watches the host's mounts and shuts filesystems down. No method waits
// for a disk.
type Keeper struct {
	hostRoot, runDir string
	changed          func()
	work             chan struct{}

	mu        sync.Mutex
	discarded map[string]bool
	status    Status
	waiting   []chan struct{}
	attempts  map[string]*attempt // by record name
}

type attempt struct {
	record       record
	ended        time.Time
	err, saveErr error
}

// NewKeeper calls changed after each new Status, until ctx ends.
func NewKeeper(ctx context.Context, hostRoot, runDir string, changed func()) *Keeper {
	k := &Keeper{hostRoot: hostRoot, runDir: runDir, changed: changed, work: make(chan struct{}, 1), attempts: map[string]*attempt{}}
	go watchMounts(ctx, k.mountTable(), k.poke)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-k.work:
				k.round()
			}
		}
	}()
	return k
}

func (k *Keeper) mountTable() string { return filepath.Join(k.hostRoot, "proc/1/mountinfo") }

func (k *Keeper) poke() {
	select {
	case k.work <- struct{}{}:
	default:
	}
}

// Refresh returns a channel that is closed once Status rests on a new reading.
func (k *Keeper) Refresh() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	done := make(chan struct{})
	k.waiting = append(k.waiting, done)
	k.poke()
	return done
}

// Discard names all discarded pods, which must have been told to freeze. A new
// one that could have written makes Status unsafe until it has been looked at.
func (k *Keeper) Discard(pods map[string]bool, couldHaveWritten bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if maps.Equal(pods, k.discarded) {
		return
	}
	for uid := range pods {
		k.status.Safe = k.status.Safe && (k.discarded[uid] || !couldHaveWritten)
	}
	k.discarded = pods
	k.poke()
}

// Status returns the latest status, whose slices must not be changed.
func (k *Keeper) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.status
	s.Safe = s.Safe || len(k.discarded) == 0
	return s
}

func (k *Keeper) readTable() (table, error) {
	file, err := os.Open(k.mountTable())
	if err != nil {
		return table{}, err
	}
	defer func() { _ = file.Close() }()
	mounts, err := mountinfo.GetMountsFromReader(file, nil)
	return classify(mounts), err
}

func (k *Keeper) round() {
	k.mu.Lock()
	waiting, discarded := k.waiting, k.discarded
	k.waiting = nil
	k.mu.Unlock()
	// Records first: one that is newer than the table must not be taken for stale.
	records, problems := loadRecords(k.runDir)
	t, err := k.readTable()

	k.mu.Lock()
	switch {
	case !maps.Equal(discarded, k.discarded):
		// The order changed meanwhile, and its round is due already.
		k.waiting, waiting = append(k.waiting, waiting...), nil
	case err != nil:
		k.status.Safe, k.status.Problems = false, []string{"read the host's mounts: " + err.Error()}
		time.AfterFunc(retryAfter, k.poke)
	default:
		k.status = Status{Safe: true, Problems: problems, Present: t.pods}
		k.discard(t)
		k.account(t, records)
	}
	stale := err == nil && maps.Equal(discarded, k.discarded) && discarded != nil
	k.mu.Unlock()
	for _, r := range records {
		if stale && r.mountedAs(k.hostRoot, t) == nil {
			_ = os.Remove(filepath.Join(k.runDir, r.name())) // A record that stays is ignored.
		}
	}
	for _, done := range waiting {
		close(done)
	}
	k.changed()
}

// discard gives each filesystem a goroutine, so that one hung device stalls no other.
func (k *Keeper) discard(t table) {
	s := &k.status
	for uid, path := range t.raw {
		if k.discarded[uid] {
			s.Safe = false
			s.Problems = append(s.Problems, fmt.Sprintf("pod %s: the raw block volume %q cannot be shut down", uid, path))
		}
	}
	for _, fs := range t.filesystems {
		v := fs.judge(k.discarded)
		if v.shutDown {
			a := k.attempt(fs)
			switch {
			case a.ended.IsZero():
				v.problem, v.unsafe = "the kernel has not finished", true
			case a.err != nil:
				v.problem, v.unsafe = a.err.Error(), true
			case a.saveErr != nil:
				s.Problems = append(s.Problems, fmt.Sprintf("volume %s is shut down, but a restart would forget it: %v", fs.source, a.saveErr))
			}
		}
		s.Safe = s.Safe && !v.unsafe
		if v.problem != "" {
			s.Problems = append(s.Problems, fmt.Sprintf("volume %s of pod %s is not shut down: %s", fs.source, fs.pods[0], v.problem))
		}
	}
	slices.Sort(s.Problems)
}

func (k *Keeper) attempt(fs *filesystem) *attempt {
	r := record{Version: recordVersion, Device: fs.id, Instance: instance(k.hostRoot, fs), Pods: fs.pods}
	last := k.attempts[r.name()]
	if last != nil && (last.err == nil || time.Since(last.ended) < retryAfter) {
		return last
	}
	a := &attempt{record: r}
	k.attempts[r.name()] = a
	go func() {
		// RunDir is meant to be a tmpfs. If it hangs all the same, the shutdown goes ahead.
		saved := make(chan error, 1)
		go func() { saved <- r.save(k.runDir) }()
		saveErr := os.ErrDeadlineExceeded
		select {
		case saveErr = <-saved:
		case <-time.After(retryAfter / 4):
		}
		err := shutDown(k.hostRoot, fs)
		k.mu.Lock()
		a.ended, a.err, a.saveErr = time.Now(), err, saveErr
		k.mu.Unlock()
		k.poke()
		if err != nil {
			time.AfterFunc(retryAfter, k.poke)
		}
	}()
	return a
}

// account keeps a pod present and spent while its dead filesystem is mounted
// anywhere, because a new mount of the device would get the same dead one.
func (k *Keeper) account(t table, stored []record) {
	maps.DeleteFunc(k.attempts, func(_ string, a *attempt) bool { return a.record.mountedAs(k.hostRoot, t) == nil })
	records := slices.Clone(stored)
	for _, a := range k.attempts {
		records = append(records, a.record)
	}
	for _, r := range records {
		if fs := r.mountedAs(k.hostRoot, t); fs != nil {
			k.status.Spent = slices.Concat(k.status.Spent, r.Pods, fs.pods)
		}
	}
	k.status.Present = slices.Concat(k.status.Present, k.status.Spent)
}
