// Package outside runs a piece of work in a child process, outside the caller's cgroup.
//
// There are two reasons for that. A container that is not privileged may open no
// device, whatever its capabilities. And a call that waits for dead storage can survive
// SIGKILL, which must not happen to an agent that has to be replaceable. The caller
// itself must stay, as systemd removes a container's cgroup once it is empty.
package outside

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Task is work that a child can do.
type Task struct{ name string }

// Define names a task. If this process is the child that was started for it, Define does
// the work and exits. So it belongs in the declaration of a package's variable.
func Define(name string, work func(hostRoot, argument string) error) Task {
	if len(os.Args) != 3 || os.Args[0] != name {
		return Task{name}
	}
	// Where the child cannot leave, the work may well succeed in place.
	stayed := leaveDeviceCgroup(os.Args[1])
	err := work(os.Args[1], os.Args[2])
	if err == nil {
		os.Exit(0)
	}
	if errors.Is(err, unix.EPERM) {
		err = errors.Join(err, stayed)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
	return Task{}
}

// Run waits for a child to do the task.
func (t Task) Run(hostRoot, argument string) error {
	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{t.name, hostRoot, argument}}
	if out, err := child.CombinedOutput(); err != nil {
		return errors.New(cmp.Or(string(bytes.TrimSpace(out)), t.name+": "+err.Error()))
	}
	return nil
}

func leaveDeviceCgroup(hostRoot string) error {
	// Under nsdelegate no process can leave its cgroup namespace, so take the host's first.
	runtime.LockOSThread()
	if host, err := unix.Open("/proc/1/ns/cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Setns(host, unix.CLONE_NEWCGROUP) // If this matters, the move says so.
		_ = unix.Close(host)
	}
	// These are v1, v2, and v2 where the host is itself a container, whose top cgroup takes no process.
	first, _ := os.ReadFile("/proc/1/cgroup")
	_, ofInit, _ := strings.Cut(string(first), "0::")
	var errs []error
	for _, dir := range []string{"devices", "", strings.TrimSpace(ofInit)} {
		procs, err := os.OpenFile(filepath.Join(hostRoot, "sys/fs/cgroup", dir, "cgroup.procs"), os.O_WRONLY, 0)
		if err == nil {
			_, err = procs.WriteString("0")
			if err = errors.Join(err, procs.Close()); err == nil {
				return nil
			}
		}
		errs = append(errs, err)
	}
	return fmt.Errorf("leave the cgroup: %w", errors.Join(errs...))
}
