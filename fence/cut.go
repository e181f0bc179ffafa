package fence

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// parallelJobs is how many namespaces are changed at once. Each change mostly waits for the kernel.
const parallelJobs = 32

// errThawed means that another process lifted the hold before the block was made.
var errThawed = errors.New("the pod is not frozen")

// netJob is one change to a pod's network namespace: Run unblocks it, Pause
// blocks it, and Kill takes its links down.
type netJob struct {
	pod    cgroups.Pod
	action Action
	began  time.Time
	// keepLinks makes a Kill job only reset the pod's clients.
	keepLinks bool

	// found is closed once the search has set ns. That stays nil for a pod that has no
	// process or uses the host's network, and if the search fails. The job is then done.
	found chan struct{}
	ns    *network.Namespace
	// done is closed once err and addrs are final.
	done  chan struct{}
	err   error
	addrs []netip.Addr

	// These belong to the passes: the cutter has the job, and the hold has taken its result.
	queued, settled bool
}

// newNetJob starts to look for the pod's namespace, which can hang as proc.Oldest does.
func newNetJob(pod cgroups.Pod, action Action, found func()) *netJob {
	j := &netJob{pod: pod, action: action, began: time.Now(), found: make(chan struct{}), done: make(chan struct{})}
	go func() {
		if j.ns, j.err = namespaceOf(pod); j.ns == nil {
			close(j.done)
		}
		close(j.found)
		found()
	}()
	return j
}

// namespaceOf asks the pod's oldest process, the sandbox. Another may have entered a
// namespace that is not the pod's.
func namespaceOf(pod cgroups.Pod) (*network.Namespace, error) {
	for mains := pod.Mains(); ; {
		oldest := proc.Oldest(mains)
		if oldest == 0 {
			return nil, nil
		}
		if ns, err := network.Of(oldest); err == nil || !proc.Finished(oldest) {
			return ns, err
		}
		mains = slices.DeleteFunc(mains, func(pid int) bool { return pid == oldest })
	}
}

// abandon lets go of a job that the cutter does not have. It accepts nil.
func (j *netJob) abandon() {
	if j == nil || j.queued {
		return
	}
	go func() {
		if <-j.found; j.ns != nil {
			j.ns.Close()
		}
	}()
}

func (j *netJob) carryOut() {
	switch {
	case j.action == Run:
		j.err = j.ns.Unblock()
	case j.keepLinks:
		j.addrs, j.err = j.ns.Addrs()
	case j.action == Kill:
		if j.addrs, j.err = j.ns.Cut(); j.err == nil {
			j.err = j.ns.Unblock()
		}
	case j.pod.Freezing():
		j.err = j.ns.Block()
	default:
		// Nobody would remove a block that has no hold.
		j.err = errThawed
	}
	j.ns.Close()
	close(j.done)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// cutter is step 2. It works in the background, because netlink calls queue
// behind whatever else holds the kernel's network locks. A batch of jobs ends
// before the next begins, and has at most one block or unblock for each pod, so
// those are never reordered.
type cutter struct {
	work    signal
	stopped chan struct{}
	clients *clients

	mu      sync.Mutex
	jobs    []*netJob
	problem string
}

func newCutter(ctx context.Context, cfg Config, changed signal) *cutter {
	c := &cutter{work: newSignal(), stopped: make(chan struct{})}
	c.clients = newClients(cfg, c.stopped, changed)
	go c.run(ctx, changed)
	return c
}

// update queues jobs, and returns the current problem. A job replaces a block or an
// unblock that still waits for the same pod. Nothing replaces a cut.
func (c *cutter) update(jobs []*netJob, fresh bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, job := range jobs {
		replaced := func(old *netJob) bool { return old.pod.Path == job.pod.Path && old.action != Kill }
		if i := slices.IndexFunc(c.jobs, replaced); i >= 0 {
			c.jobs[i].ns.Close()
			c.jobs = slices.Delete(c.jobs, i, i+1)
		}
		c.jobs = append(c.jobs, job)
	}
	if fresh || len(jobs) > 0 {
		c.work.raise()
	}
	return c.problem
}

func (c *cutter) run(ctx context.Context, changed signal) {
	defer close(c.stopped)
	for {
		select {
		case <-c.work:
		case <-ctx.Done():
			// What was ordered before Close is still carried out.
			if len(c.work) == 0 {
				return
			}
			<-c.work
		}
		c.mu.Lock()
		jobs := c.jobs
		c.jobs = nil
		c.mu.Unlock()

		problem := ""
		if err := c.batch(jobs, changed); err != nil {
			problem = "network: " + err.Error()
		}
		c.mu.Lock()
		if c.problem != problem {
			c.problem = problem
			changed.raise()
		}
		c.mu.Unlock()
	}
}

// batch leaves the errors of blocks and unblocks to their holds.
func (c *cutter) batch(jobs []*netJob, changed signal) error {
	// Cuts go last, because they wait for each other on one lock in the kernel.
	slices.SortStableFunc(jobs, func(a, b *netJob) int { return cmp.Compare(a.action, b.action) })
	var group errgroup.Group
	group.SetLimit(parallelJobs)
	for _, job := range jobs {
		group.Go(func() error {
			if job.carryOut(); job.action != Kill {
				changed.raise()
			}
			return nil
		})
	}
	_ = group.Wait() // The errors are in the jobs.

	// The host's table goes only now that the pods which it blocked have their own.
	errs := []error{network.UnblockHost()}
	var cut, linked []netip.Addr
	for _, job := range jobs {
		switch {
		case job.keepLinks:
			linked, errs = append(linked, job.addrs...), append(errs, job.err)
		case job.action == Kill:
			cut, errs = append(cut, job.addrs...), append(errs, job.err)
		}
	}
	cut, cutErr := network.WithoutHost(cut)
	_, outside, deleteErr := network.DeleteFlows(cut)
	errs = append(errs, cutErr, deleteErr, c.clients.add(outside))
	linked, linkedErr := network.WithoutHost(linked)
	_, disconnectErr := Disconnect(linked)
	return errors.Join(append(errs, linkedErr, disconnectErr)...)
}
