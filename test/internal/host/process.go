package host

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Daemon is a program that was spawned in a host. Nothing restarts it.
type Daemon struct {
	process *os.Process
	done    chan struct{}
}

// PID returns the daemon's id on the machine.
func (d *Daemon) PID() int { return d.process.Pid }

// Running reports whether the daemon still runs. A nil one does not.
func (d *Daemon) Running() bool {
	if d == nil {
		return false
	}
	select {
	case <-d.done:
		return false
	default:
		return true
	}
}

// Kill ends the daemon with SIGKILL and waits for it.
func (d *Daemon) Kill() {
	if d != nil {
		_ = d.process.Kill()
		<-d.done
	}
}

// Process is a process of a host or of one of its pods.
type Process struct {
	// PID is its id on the machine, not in the host.
	PID  int
	Args []string
	// Cgroup is its cgroup as the host sees it. A pod's contains the pod's UID.
	Cgroup string
}

// Processes lists what runs in the host.
func (h *Host) Processes() []Process {
	i := slices.IndexFunc(h.spec.Cgroup, func(h Hierarchy) bool { return h.Controllers == "pids" })
	root := h.spec.Cgroup[max(i, 0)].Dir
	var all []Process
	for _, dir := range subtree(root) {
		for _, pid := range members(dir) {
			if cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(cmdline) > 0 {
				args := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
				all = append(all, Process{PID: pid, Args: args, Cgroup: strings.TrimPrefix(dir, root)})
			}
		}
	}
	return all
}

// Signal signals one of the host's processes, and refuses any other.
func (h *Host) Signal(pid int, sig syscall.Signal) error {
	// The handle is taken before the check, so a reused id cannot be hit.
	p, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = p.Release() }()
	if !slices.ContainsFunc(h.Processes(), func(p Process) bool { return p.PID == pid }) {
		return fmt.Errorf("%s has no process %d", h.spec.Name, pid)
	}
	return p.Signal(sig)
}
