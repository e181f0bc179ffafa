package cgroups

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/proc"
)

// list gathers the IDs in one file of every cgroup of the pod, sorted. For a
// task outside the caller's PID namespace v2 gives 0, and v1 nothing.
func (p Pod) list(file string) ([]int, error) {
	var all []int
	var errs []error
	for _, top := range p.Dirs() {
		dirs, err := subtree(top)
		errs = append(errs, err)
		for _, dir := range dirs {
			ids, err := readIDs(dir + "/" + file)
			errs = append(errs, err)
			all = append(all, ids...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all), errors.Join(errs...)
}

// Tasks returns the pod's threads. A process whose first thread is a zombie may
// still have others that run, so only threads can show that a pod is empty.
func (p Pod) Tasks() ([]int, error) {
	if p.tree.v2 {
		return p.list("cgroup.threads")
	}
	return p.list("tasks")
}

// Processes returns those of the pod's processes that can be listed.
func (p Pod) Processes() []int {
	pids, _ := p.list("cgroup.procs")
	return pids
}

// Mains returns the oldest process of each container: the one that the runtime
// started, and signals. It can block as proc.Oldest does.
func (p Pod) Mains() []int {
	var mains []int
	dirs, _ := subtree(p.freezerDir()) // What cannot be listed here fails Tasks too.
	for _, dir := range dirs {
		pids, _ := readIDs(dir + "/cgroup.procs")
		if pid := proc.Oldest(pids); pid != 0 {
			mains = append(mains, pid)
		}
	}
	return mains
}

// Kill sends SIGKILL to every process of a pod that Freeze has stopped. On v1,
// where a frozen task cannot die, it then thaws the pod, but only if every
// signal was sent. A v2 pod stays frozen.
func (p Pod) Kill() (thawed bool, err error) {
	if p.tree.v2 && write(p.freezerDir()+"/cgroup.kill", "1") == nil {
		return false, nil
	}
	// A fork that was under way when the pod froze adds a child after the list
	// was read. A killed parent completes no fork, so the rounds end.
	var killed []int
	for range 16 {
		pids, err := p.list("cgroup.procs")
		if err != nil {
			return false, err
		}
		pids = slices.DeleteFunc(pids, func(pid int) bool {
			_, done := slices.BinarySearch(killed, pid)
			return done || pid <= 0
		})
		if len(pids) == 0 {
			return !p.tree.v2, p.thawKilled()
		}
		for batch := range slices.Chunk(pids, 256) {
			if err := p.signal(batch); err != nil {
				return false, err
			}
		}
		killed = append(killed, pids...)
		slices.Sort(killed)
	}
	return false, errors.New("processes keep joining the cgroup")
}

// thawKilled also thaws containers that the runtime froze on its own.
func (p Pod) thawKilled() error {
	if p.tree.v2 {
		return nil
	}
	dirs, err := subtree(p.freezerDir())
	for _, dir := range dirs {
		err = errors.Join(err, p.tree.setFrozen(dir, false))
	}
	return err
}

// signal never hits a recycled PID. It pins each process with a pidfd and then
// lists the pod again: a PID still listed is the pinned process, or that is dead.
func (p Pod) signal(pids []int) error {
	pinned := make(map[int]int, len(pids))
	defer func() {
		for _, fd := range pinned {
			_ = unix.Close(fd)
		}
	}()
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			pinned[pid] = fd
		}
	}
	members, err := p.list("cgroup.procs")
	if err != nil {
		return err
	}
	var errs []error
	for _, pid := range pids {
		if _, member := slices.BinarySearch(members, pid); !member {
			continue
		}
		if fd, ok := pinned[pid]; ok {
			err = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		} else {
			// Before Linux 5.3 the freezer alone keeps the PID from being freed.
			err = unix.Kill(pid, unix.SIGKILL)
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			errs = append(errs, fmt.Errorf("kill process %d: %w", pid, err))
		}
	}
	return errors.Join(errs...)
}
