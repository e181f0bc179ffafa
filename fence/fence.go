// Package fence stops a node's pods and keeps them stopped. It knows the kernel
// and containerd, and nothing of the Kubernetes API.
//
// The caller states what it wants as an [Order], and learns from a [Report] how
// far that holds. Several processes may enforce the same order at once, and any
// of them can lift what another has held. docs/fence.md describes each step.
package fence

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/fence/internal/volumes"
)

// Config says where a Fence finds the host.
type Config struct {
	// HostRoot is where the host's files are seen: "/" on the host, and
	// "/proc/1/root" in a privileged pod with hostPID. It has no default.
	HostRoot string
	// RunDir is a tmpfs folder that outlives the process, as the caller sees it.
	// It records the volumes' transports, their seals, which were shut down, and the
	// clients of killed pods that have yet to be reset.
	RunDir string
	// RuntimeSocket is the host's path of containerd's socket. If it is empty,
	// the usual places of containerd, k3s, RKE2, k0s and MicroK8s are tried.
	RuntimeSocket string
	// OwnNamespace is the Kubernetes namespace whose pods Order.Others spares.
	OwnNamespace string
	// MayOpen is asked, at the last moment, whether the order with this serial may still open a
	// seal onto its queued writes. A process that has stalled may hold an order that a fence has
	// overtaken. With nil, a seal opens only once its queue has been failed.
	MayOpen func(serial uint64) bool
	// Deadline has the Fence gather what a [Deadline] needs.
	Deadline bool
	// Logger may be nil.
	Logger *slog.Logger
}

// Fence holds a node's pods in the state that the latest Order gives. Its
// methods are safe for concurrent use.
type Fence struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelFunc
	wake    signal
	changed signal
	stopped chan struct{}
	report  atomic.Pointer[Report]
	ground  atomic.Pointer[ground]
	names   *names
	placed  *placement
	cutter  *cutter
	reaper  *reaper
	volumes *volumes.Keeper
	addrs   *addressWatch

	// mu serialises passes. Nothing that can hang is done while it is held.
	mu    sync.Mutex
	order *Order // nil until the first Enforce
	holds map[string]*hold
	// present has the pods that had a cgroup in the last pass.
	present map[string]bool
}

// New starts to watch the node. It changes nothing, and needs neither the
// runtime nor the kubelet to have started.
func New(cfg Config) (*Fence, error) {
	if !filepath.IsAbs(cfg.HostRoot) {
		return nil, errors.New(`fence: HostRoot must be an absolute path, such as "/" or "/proc/1/root"`)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	if cfg.MayOpen == nil {
		cfg.MayOpen = func(uint64) bool { return false }
	}
	f := &Fence{cfg: cfg, wake: newSignal(), changed: newSignal(), stopped: make(chan struct{}), holds: map[string]*hold{}}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.report.Store(&Report{})
	f.names = newNames(f.ctx, cfg.HostRoot, f.wake)
	f.cutter = newCutter(f.ctx, cfg, f.wake)
	f.placed = &placement{cgroups: f.podCgroups, inside: map[string]bool{}}
	f.reaper = newReaper(f.ctx, cfg, f.names, f.placed, f.wake)
	f.volumes = volumes.NewKeeper(f.ctx, volumes.Config{HostRoot: cfg.HostRoot, RunDir: cfg.RunDir, Pods: f.podCgroups, MayOpen: cfg.MayOpen, Changed: f.wake.raise})
	f.addrs = f.newAddressWatch()
	f.awaitMounts()
	f.pass(false)
	go f.watch()
	return f, nil
}

func (f *Fence) host(path string) string { return filepath.Join(f.cfg.HostRoot, path) }

// Enforce replaces the order. When it returns, every pod that the order stops
// has been told to freeze, and those to be killed have been sent SIGKILL. It waits
// briefly for blocks to be made and removed, so those to run are normally let go
// too. The other steps, and the hold, go on in the background. It waits for no
// task, runtime or disk.
func (f *Fence) Enforce(order Order) {
	order.Pods, order.Sealed = maps.Clone(order.Pods), slices.Clone(order.Sealed)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	f.order = &order
	f.cutter.clients.ordered(order.Others != Run)
	f.pass(true)
	f.wake.raise()
}

// Report returns the latest report. Before the first Enforce it is not Verified.
func (f *Fence) Report() Report {
	r := *f.report.Load()
	r.Problems, r.Present, r.Spent = slices.Clone(r.Problems), slices.Clone(r.Present), slices.Clone(r.Spent)
	r.Inside, r.Outside = slices.Clone(r.Inside), slices.Clone(r.Outside)
	r.Unsafe, r.Sealed, r.Stuck = slices.Clone(r.Unsafe), slices.Clone(r.Sealed), slices.Clone(r.Stuck)
	return r
}

// AnyRuns reports whether one of the pods has a task, or may have.
func (f *Fence) AnyRuns(uids []PodUID) bool {
	pods := f.podCgroups()
	return slices.ContainsFunc(uids, func(uid PodUID) bool {
		if pods[string(uid)] == nil {
			return false
		}
		tasks, err := pods[string(uid)].Tasks()
		return len(tasks) > 0 || err != nil
	})
}

// Changed is signalled when the report changes. It serves one receiver.
func (f *Fence) Changed() <-chan struct{} { return f.changed }

// closeWait is how long Close waits for each of links being cut, seals being made and clients being reset.
const closeWait = 2 * time.Second

// Close stops watching. It lifts only what the last order lets run.
func (f *Fence) Close() error {
	f.mu.Lock()
	if f.ctx.Err() == nil {
		f.awaitNetworks(closeWait, Run)
		f.lift()
		for _, h := range f.holds {
			h.job.abandon()
		}
	}
	f.cancel()
	f.mu.Unlock()
	<-f.stopped
	for _, stopped := range []chan struct{}{f.cutter.stopped, f.volumes.Stopped, f.cutter.clients.stopped, f.addrs.Stopped} {
		select {
		case <-stopped:
		case <-time.After(closeWait):
		}
	}
	return nil
}

// Seals lists the seals that any process has made with this RunDir, and that are in force.
func Seals(runDir string) ([]Seal, error) { return volumes.Seals(runDir) }

// Unseal opens a volume's seal on an operator's word that the storage refuses this node's
// writes.
func Unseal(hostRoot, runDir, volume string) error { return volumes.Unseal(hostRoot, runDir, volume) }

// signal wakes one goroutine, and folds wake-ups that it has not yet taken.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
