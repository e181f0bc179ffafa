// Command nodeinit is a lab host's PID 1, and the way into its namespaces.
//
//	nodeinit boot SPEC                      set the host up, then reap until stdin closes
//	nodeinit lifeline NAME CGROUP...        end a host whose PID 1 is systemd when stdin closes
//	nodeinit enter PID CGROUPS PROGRAM...   run a program in the host whose PID 1 is PID
//	nodeinit net NETNS PROGRAM...           run a program in a network namespace
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/host"
)

// Namespaces belong to a thread, and /proc/PID/ns shows the main thread's.
func init() { runtime.LockOSThread() }

func main() {
	err := errors.New("usage: nodeinit boot|enter|net ARGS")
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "boot":
		err = boot(args[1])
	case len(args) > 2 && args[0] == "lifeline":
		err = lifeline(args[1], args[2:])
	case len(args) > 3 && args[0] == "enter":
		err = enter(args[1], filepath.SplitList(args[2]), args[3:])
	case len(args) > 2 && args[0] == "net":
		if err = setns(args[1]); err == nil {
			err = become(args[2:])
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "nodeinit:", err)
		os.Exit(1)
	}
}

func boot(encoded string) error {
	// Anywhere else, the mounts and the kill below would hit the machine itself.
	if os.Getpid() != 1 {
		return errors.New("boot runs only as PID 1 of new namespaces")
	}
	var spec host.Spec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return err
	}
	if err := join(spec.Cgroup.Dirs()); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("new cgroup namespace: %w", err)
	}
	if err := unix.Sethostname([]byte(spec.Name)); err != nil {
		return err
	}
	own, err := mountAll(spec)
	if err != nil {
		return err
	}
	// On v2 a cgroup hands controllers down only once it holds no process.
	system := own.Child(host.SystemCgroup)
	if err := system.Make(); err != nil {
		return err
	}
	if err := errors.Join(join(system.Dirs()), own.Delegate()); err != nil {
		return err
	}
	if spec.Systemd {
		return becomeSystemd(spec, own)
	}
	// With SIGCHLD ignored, the kernel reaps orphans.
	signal.Ignore(unix.SIGCHLD, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	fmt.Println("up")

	// The lab holds the other end, so this returns however the lab ends.
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = unix.Kill(-1, unix.SIGKILL)
	own.Thaw()
	// This process leaves the mount namespace last, for the reason given in Host.Kill.
	for deadline := time.Now().Add(2 * time.Second); unix.Kill(-1, unix.SIGKILL) == nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func enter(pid string, cgroups, argv []string) error {
	if err := join(cgroups); err != nil {
		return err
	}
	// A thread that shares its root with others cannot change mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for _, ns := range []string{"cgroup", "ipc", "uts", "net", "mnt"} {
		if err := setns(filepath.Join("/proc", pid, "ns", ns)); err != nil {
			return err
		}
	}
	return become(argv)
}

func join(cgroups []string) error {
	for _, dir := range cgroups {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

func setns(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Setns(fd, 0)
	}
	if err != nil {
		return fmt.Errorf("enter %s: %w", path, err)
	}
	return nil
}

func become(argv []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return unix.Exec(path, argv, os.Environ())
}
