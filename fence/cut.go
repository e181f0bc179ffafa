package fence

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/picket-dev/picket/fence/internal/network"
)

// blockTick is how often the nftables table is written again while it is
// needed, since a firewall reload flushes every table.
const blockTick = 5 * time.Second

// cutter is step 2. It works in the background, because netlink calls queue
// behind whatever else holds the kernel's network locks.
type cutter struct {
	work    signal
	stopped chan struct{}

	mu      sync.Mutex
	jobs    []cutJob
	paused  map[*hold]bool
	problem string
}

// cutJob hands a namespace over to the cutter, which closes it.
type cutJob struct {
	ns   *network.Namespace
	hold *hold // for a pause; nil takes the links down
}

func newCutter(ctx context.Context, changed signal) *cutter {
	c := &cutter{work: newSignal(), stopped: make(chan struct{})}
	go c.run(ctx, changed)
	return c
}

// update queues jobs and names all paused pods. It returns the current problem.
func (c *cutter) update(jobs []cutJob, paused map[*hold]bool, fresh bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fresh || len(jobs) > 0 || !maps.Equal(paused, c.paused) {
		c.jobs, c.paused = append(c.jobs, jobs...), paused
		c.work.raise()
	}
	return c.problem
}

func (c *cutter) run(ctx context.Context, changed signal) {
	defer close(c.stopped)
	addrs := map[*hold][]netip.Addr{}
	var again <-chan time.Time
	for {
		select {
		case <-c.work:
		case <-again:
		case <-ctx.Done():
			// What was ordered before Close is still carried out.
			if len(c.work) == 0 {
				return
			}
			<-c.work
		}
		c.mu.Lock()
		jobs, paused := c.jobs, c.paused
		c.jobs = nil
		c.mu.Unlock()

		// Links go down before a block is removed, so that Pause to Kill leaves no gap.
		var dead []netip.Addr
		var errs []error
		for _, job := range jobs {
			var found []netip.Addr
			var err error
			if job.hold != nil {
				addrs[job.hold], err = job.ns.Addrs()
			} else {
				found, err = job.ns.Cut()
			}
			job.ns.Close()
			dead, errs = append(dead, found...), append(errs, err)
		}
		maps.DeleteFunc(addrs, func(h *hold, _ []netip.Addr) bool { return !paused[h] })
		blocked, err := network.WithoutHost(slices.Concat(slices.Collect(maps.Values(addrs))...))
		if err == nil {
			err = network.Block(blocked)
		}
		if again = nil; err != nil || len(addrs) > 0 {
			again = time.After(blockTick)
		}
		errs = append(errs, err)
		if dead, err = network.WithoutHost(dead); err == nil {
			_, err = network.DeleteFlows(dead)
		}

		c.mu.Lock()
		old := c.problem
		if c.problem = ""; errors.Join(append(errs, err)...) != nil {
			c.problem = "network: " + errors.Join(append(errs, err)...).Error()
		}
		if c.problem != old {
			changed.raise()
		}
		c.mu.Unlock()
	}
}
