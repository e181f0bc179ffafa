package fence

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/proc"
)

const (
	// nameWait is how long a pass waits, with every pod frozen, to learn whether
	// an unnamed pod is picket's own. After nameGrace it is killed regardless.
	nameWait  = 20 * time.Millisecond
	nameGrace = time.Second
	// procWait bounds questions to /proc, which a task stuck in execve can hang.
	procWait = 250 * time.Millisecond
	// stuckAfter is how long a task may take to stop before a Problem names it.
	stuckAfter = time.Second
	// blockWait is how long Enforce waits for blocks to be made and removed. A paused
	// pod that has no block after blockLimit is killed.
	blockWait  = 500 * time.Millisecond
	blockLimit = 5 * time.Second
	// blockTick is how often a block is written again, since a process with
	// an older order may have removed it and died before the thaw.
	blockTick = 5 * time.Second
)

// hold is this process's view of one held cgroup. What other processes need is
// in the cgroup itself.
type hold struct {
	pod    cgroups.Pod
	action Action // Run only while a lift keeps failing

	unnamed bool // the pod may yet turn out to be exempt
	intact  bool // this pass found the freezer as the last one left it
	thawed  bool // cgroup v1: Kill has thawed the pod to let its tasks die
	stopped bool // none of its tasks can run the pod's code
	sealed  bool // one of its volumes is, so a task may wait in the kernel for as long as that lasts
	unheld  bool // the freezer refused, so a new task could

	asked time.Time // when tasks were found in the unnamed pod

	job         *netJob // the latest change to its network
	blocked     bool    // the block of a paused pod is in place
	unblockable error   // why a pod that was to be paused is killed
	signalled   bool    // SIGKILL has been sent

	unrest time.Time // since when tasks have kept the pod from rest; zero at rest
	live   []int
	err    error
}

// freeze reports whether the pod was frozen already.
func (h *hold) freeze() (already bool, err error) {
	already, err = h.pod.Freeze()
	h.unheld = err != nil && !h.pod.Freezing()
	return already, err
}

func (h *hold) verified() bool {
	switch {
	case h.action == Run:
		return true
	case h.action == Pause && !h.blocked, h.action == Discard && h.unnamed:
		return false
	}
	return h.stopped && !h.unheld
}

// needsJob reports whether the pod's namespace has to be looked for, for the first time or again.
func (h *hold) needsJob() bool {
	switch {
	case h.action >= Kill && h.unnamed, h.action == Pause && h.unheld:
		return false
	case h.job == nil || h.job.action != min(h.action, Kill), h.action == Pause && !h.intact:
		return true
	case h.blocked:
		return h.job.settled && time.Since(h.job.began) > blockTick
	}
	return h.job.settled && time.Since(h.job.began) > searchTick
}

func (h *hold) confirmBlock() {
	switch job := h.job; {
	case job.settled:
	case closed(job.done):
		job.settled, h.blocked = true, job.err == nil
		if !errors.Is(job.err, errThawed) {
			h.unblockable = job.err
		}
	case !h.blocked && time.Since(job.began) > blockLimit:
		h.unblockable = os.ErrDeadlineExceeded
	}
}

// pause limits the pod only once it is frozen, since a process that is to
// resume must not see a fork fail.
func (h *hold) pause(now time.Time) {
	if h.pod.Frozen() {
		h.err = errors.Join(h.err, h.pod.Limit())
		h.stopped, h.unrest, h.live = true, time.Time{}, nil
		return
	}
	tasks, err := h.pod.Tasks()
	h.err = errors.Join(h.err, err)
	// A task that joins a frozen cgroup never returns to user space.
	h.stopped = err == nil && (len(tasks) == 0 || h.parked(tasks)) || h.stopped && h.intact
	h.live = tasks
	if h.unrest.IsZero() {
		h.unrest = now
	}
}

// kill leaves an empty pod frozen. pids.max=0 fails a fork but not an attach,
// and others rewrite it; the freezer catches whatever gets in before it runs.
func (h *hold) kill(now time.Time) {
	h.err = errors.Join(h.err, h.pod.Limit())
	tasks, err := h.pod.Tasks()
	h.live = slices.DeleteFunc(slices.Clone(tasks), proc.Finished)
	if err == nil && len(h.live) == 0 {
		if h.thawed {
			_, err = h.freeze()
			h.thawed = false
		}
		// Cgroup v1 does not list tasks of other PID namespaces, but does freeze them.
		h.stopped = len(tasks) > 0 || h.pod.Frozen() || !h.pod.Hidden()
		h.err, h.unrest, h.asked = errors.Join(h.err, err), time.Time{}, time.Time{}
		return
	}
	if h.unrest.IsZero() {
		h.unrest = now
	}
	// A late starter that the freezer caught has run nothing, so the pod stays
	// stopped while it dies.
	h.stopped = h.stopped && err == nil && (h.intact || h.thawed) && now.Sub(h.unrest) < stuckAfter
	h.stopped = h.stopped || err == nil && h.parked(h.live) && !slices.ContainsFunc(h.live, survives)
	h.err = errors.Join(h.err, err)
	if h.thawed {
		if !slices.ContainsFunc(h.live, survives) {
			return
		}
		_, err = h.freeze()
		h.err = errors.Join(h.err, err)
	}
	h.thawed, err = h.pod.Kill()
	h.signalled = h.signalled || err == nil
	h.err = errors.Join(h.err, err)
}

func survives(task int) bool { return !proc.Doomed(task) }

// parked reports whether the tasks wait in the kernel, in a pod with a sealed volume. They cannot
// end until that is opened or failed, which in turn needs the pod to count as stopped. They
// run none of the pod's code again, and what their last call writes is behind the seal.
func (h *hold) parked(tasks []int) bool {
	return h.sealed && !slices.ContainsFunc(tasks, func(task int) bool { return !proc.Asleep(task) })
}

// lift reports whether the hold is gone. The block goes before the thaw, so that no
// process sees a send refused, and before the hold's record, so that whoever finds
// the record after a crash removes the block too. A pod that the kubelet has told to
// stop while it was frozen is killed first: it would run its shutdown code late.
func (h *hold) lift(c *cutter) bool {
	if !closed(h.job.done) {
		h.err = errors.New("not resumed yet: it may still be blocked")
		return false
	}
	if h.job.settled = true; h.job.err != nil {
		h.err = fmt.Errorf("not resumed: it may still be blocked: %w", h.job.err)
		return false
	}
	told, answered := within(procWait, func() bool {
		return slices.ContainsFunc(h.pod.Mains(), func(pid int) bool { return proc.Pending(pid, unix.SIGTERM, unix.SIGKILL) })
	})
	if !answered {
		h.err = errors.New("not resumed: the kernel does not say which signals are pending")
		return false
	}
	if told {
		if h.err = h.killAtLift(c); h.err != nil {
			return false
		}
	}
	h.err = h.pod.Lift()
	return h.err == nil
}

// killAtLift leaves the links up, since the node is back and the pod's FINs may go out. It
// still has the clients reset: a FIN can wait behind unsent data until the sandbox is gone.
func (h *hold) killAtLift(c *cutter) error {
	job := newNetJob(h.pod, Kill, func() {})
	defer job.abandon()
	select {
	case <-job.found:
	case <-time.After(procWait):
	}
	_, err := h.pod.Kill()
	if err == nil && closed(job.found) && job.ns != nil {
		job.keepLinks, job.queued = true, true
		c.update([]*netJob{job}, false)
	}
	return err
}

func (h *hold) next() time.Duration {
	switch {
	case h.action == Run:
		return searchTick
	case h.unnamed, !h.unrest.IsZero() && time.Since(h.unrest) < 5*stuckAfter:
		return settleTick
	}
	return holdTick
}

func (h *hold) problem() string {
	switch {
	case h.err != nil:
		return h.err.Error()
	case h.unblockable != nil:
		return "killed, because its traffic could not be blocked: " + h.unblockable.Error()
	case h.stopped && h.action == Pause && !h.blocked:
		return "not blocked yet"
	case h.stopped || h.action == Run:
		return ""
	case len(h.live) == 0 || time.Since(h.unrest) < stuckAfter:
		return "not stopped yet"
	}
	return "does not stop: " + proc.Describe(proc.Busiest(h.live))
}

// within abandons ask if it takes longer than limit.
func within[T any](limit time.Duration, ask func() T) (answer T, ok bool) {
	done := make(chan T, 1)
	go func() { done <- ask() }()
	select {
	case answer = <-done:
		return answer, true
	case <-time.After(limit):
		return answer, false
	}
}
