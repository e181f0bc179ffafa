// Package sandbox runs a test binary where it can fence without reaching a real pod.
//
// [Run] makes a scratch cgroup in each hierarchy, and starts the binary again as PID 1
// of new mount, PID and network namespaces. There TestMain calls [Enter], which hides
// every other cgroup and the machine's /run, /var/lib and /var/log. When PID 1 exits,
// the kernel ends whatever it has started, and Run removes the cgroups.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Options says how to start the test binary in its sandbox.
type Options struct {
	Args, Env []string
	// Output receives what the binary writes to its standard output and error.
	Output io.Writer
	// Controllers names the cgroup v1 hierarchies that the sandbox gets. Nil means
	// all. It always gets the v2 hierarchy, if the machine has one.
	Controllers []string
	// AsHost makes the scratch cgroups the root of a cgroup namespace, and mounts them
	// as the machine has its own. Otherwise they are in [ScratchDir], and [CgroupRoot]
	// is empty for the test to lay out.
	AsHost bool
}

// Run waits for the test binary to end in a new sandbox, and cleans up however it ends.
// It needs root.
func Run(ctx context.Context, opts Options) (err error) {
	// An interrupt ends the sandbox, and this process stays to clean up.
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM)
	defer stop()
	groups, err := makeScratch(opts.Controllers)
	defer func() {
		for _, group := range groups {
			err = errors.Join(err, RemoveCgroup(group.Dir))
		}
	}()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(plan{Cgroups: groups, AsHost: opts.AsHost})
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, opts.Args...)
	cmd.Env = append(slices.Clone(opts.Env), planVar+"="+string(encoded))
	cmd.Stdout, cmd.Stderr = opts.Output, opts.Output
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	return supervise(cmd, groups)
}

// supervise runs PID 1, and helps its namespaces to end.
func supervise(cmd *exec.Cmd, groups []scratch) error {
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	alive, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = alive.Close() }()
	cmd.ExtraFiles = []*os.File{childEnd}
	err = cmd.Start()
	_ = childEnd.Close()
	if err != nil {
		return err
	}
	// The last process to leave the mount namespace unmounts it. A FUSE client would wait for itself there.
	if mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", cmd.Process.Pid)); err == nil {
		defer func() { _ = mounts.Close() }()
	}

	// The pipe closes when PID 1 exits, but its namespace cannot end while one of its tasks
	// is frozen. The thaw is repeated, since a fence may freeze again before it is killed.
	_, _ = io.Copy(io.Discard, alive)
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		for _, group := range groups {
			Thaw(group.Dir)
		}
		select {
		case err := <-ended:
			return err
		case <-time.After(retryPause):
		}
	}
}

// Lacks skips a test that needs what this machine does not have. In CI it fails the test.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("needs " + what)
	}
	t.Skip("needs " + what)
}
