package volumes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// retryAfter is the wait before a failed shutdown is tried again.
	retryAfter = time.Second
	// sealTick is how often seals are asserted, since a firewall reload flushes every table.
	sealTick = 200 * time.Millisecond
	// A survey that awaits something is repeated after firstResurvey, and then ever
	// more rarely. That also finds new paths and connections.
	firstResurvey = 250 * time.Millisecond
	lastResurvey  = 30 * time.Second
)

// Fate is what an order means for one pod's volumes.
type Fate struct {
	// Sealed pods may be replaced at any moment, so their volumes are sealed whatever else that stalls.
	Sealed bool
	// Discarded pods give their volumes up, where that costs nobody else theirs.
	Discarded bool
	// Tasks means that a stopped pod still has some, which may be in the middle of a write.
	Tasks bool
}

func (f Fate) stopped() bool { return f.Sealed || f.Discarded }
func (f Fate) free() bool    { return !f.stopped() }

// Order gives the fate of every pod whose fate is known.
type Order struct {
	Serial uint64
	Fates  map[string]Fate
}

func (o Order) some(pods []string, test func(Fate) bool) bool {
	return slices.ContainsFunc(pods, func(uid string) bool { return test(o.Fates[uid]) })
}

func (o Order) has(test func(Fate) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(o.Fates)), test)
}

// Stuck is a volume that stays sealed, because its queue is not proven empty.
type Stuck struct{ Volume, Cause, Remedy string }

// Status describes the node's volumes at one reading of the mount table.
type Status struct {
	// Pending means that the order has changed since in a way that needs another look.
	Pending bool
	// Unsafe lists the sealed and discarded pods whose queued writes could still reach a volume.
	Unsafe []string
	// Sealed lists the pods whose volumes a seal holds up, their own or another's.
	Sealed         []string
	Stuck          []Stuck
	Problems       []string
	Present, Spent []string
	// Survey is nil until the first is done.
	Survey *Survey
	Ways   []Way
}

// Config says where a Keeper finds things.
type Config struct {
	HostRoot, RunDir string
	// Pods lists the pods that have a cgroup.
	Pods func() map[string]Pod
	// MayOpen is asked, at the last moment, whether an order may still open a seal onto its queue.
	MayOpen func(serial uint64) bool
	// Changed is called after each new Status.
	Changed func()
}

// Keeper watches the host's mounts, and carries orders out. No method waits for a disk.
type Keeper struct {
	cfg          Config
	files        files
	work, survey chan struct{}
	// Stopped is closed once the context has ended, and no seal will be written or removed any more.
	Stopped  chan struct{}
	surveyed atomic.Pointer[surveyed]

	// These belong to the goroutine that makes the rounds.
	shutdowns map[string]*shutdown
	seals     map[string]*seal

	mu sync.Mutex
	// order is nil until the first, and nothing is touched until then.
	order   *Order
	status  Status
	waiting []chan struct{}
}

// NewKeeper works until ctx ends.
func NewKeeper(ctx context.Context, cfg Config) *Keeper {
	k := &Keeper{
		cfg: cfg, files: files(cfg.RunDir), work: make(chan struct{}, 1), survey: make(chan struct{}, 1), Stopped: make(chan struct{}),
		shutdowns: map[string]*shutdown{}, seals: map[string]*seal{},
	}
	go watchMounts(ctx, mountTable(cfg.HostRoot), func() { k.poke(); k.Resurvey() })
	go k.surveyForever(ctx)
	go k.run(ctx)
	return k
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *Keeper) poke() { wake(k.work) }

// Resurvey asks for a new survey.
func (k *Keeper) Resurvey() { wake(k.survey) }

func (k *Keeper) run(ctx context.Context) {
	defer close(k.Stopped)
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			for _, s := range k.seals {
				s.unpin()
			}
			return
		case <-k.work:
		case <-again:
		}
		if again = nil; ctx.Err() == nil && k.round() {
			again = time.After(sealTick)
		}
	}
}

func (k *Keeper) surveyForever(ctx context.Context) {
	s := surveyor{hostRoot: k.cfg.HostRoot, files: k.files, pods: k.cfg.Pods, started: map[string]bool{}}
	pause := firstResurvey
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-k.survey:
			pause = firstResurvey
		case <-again:
			pause = min(2*pause, lastResurvey)
		}
		// A table that cannot be read is reported by the round.
		result, unsettled, err := s.survey()
		if err == nil {
			k.surveyed.Store(result)
			k.poke()
		}
		if again = nil; unsettled {
			again = time.After(pause)
		}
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

// Enforce replaces the order. The pods that it seals or discards must have been told to
// freeze. A new one that could have written makes Status pending until it has been looked at.
func (k *Keeper) Enforce(order Order, couldHaveWritten bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var old Order
	if k.order != nil {
		if old = *k.order; old.Serial == order.Serial && maps.Equal(old.Fates, order.Fates) {
			return
		}
	}
	for uid, fate := range order.Fates {
		stricter := fate.Sealed && !old.Fates[uid].Sealed || fate.Discarded && !old.Fates[uid].Discarded
		k.status.Pending = k.status.Pending || stricter && couldHaveWritten
	}
	k.order = &order
	k.poke()
}

// Status returns the latest status, whose slices must not be changed.
func (k *Keeper) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}
