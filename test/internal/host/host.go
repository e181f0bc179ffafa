// Package host runs one boot of a lab host: a process tree with its own mount,
// PID, UTS, IPC and cgroup namespaces, which ends when this process does.
package host

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// SystemCgroup holds a host's processes that belong to no pod.
const SystemCgroup = "system"

// UnitDir is the folder of a host's disk that it sees as /usr/lib/systemd/system.
const UnitDir = "/units"

// Spec describes one boot.
type Spec struct {
	Name   string
	BootID string
	// Disk holds the host's var/lib and var/log, which outlast a boot.
	Disk   string
	Cgroup Cgroup
	// Init is the nodeinit program.
	Init string
	// Net is the path of the network namespace.
	Net string
	Env []string
	// Systemd makes the systemd in Disk's usr PID 1, with the units in Disk's UnitDir.
	Systemd bool
}

// Host is a running host.
type Host struct {
	spec Spec
	init *exec.Cmd
	// lifeline is never written to. PID 1 ends the host when it closes.
	lifeline io.Closer
}

// Boot starts a host's PID 1 and waits until the host is set up.
func Boot(spec Spec) (_ *Host, err error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("boot %s: %w", spec.Name, err), spec.Cgroup.Destroy())
		}
	}()
	if err := spec.Cgroup.Make(); err != nil {
		return nil, err
	}
	cmd := exec.Command(spec.Init, "net", spec.Net, spec.Init, "boot", string(encoded))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}
	var stderr bytes.Buffer
	cmd.Stderr, cmd.Dir = &stderr, "/"
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		err = cmd.Wait()
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return &Host{spec: spec, init: cmd, lifeline: lifeline}, nil
}

// Kill ends every process at once, as a power cut does.
func (h *Host) Kill() error {
	// The last process to leave a mount namespace unmounts it. If that one served a FUSE
	// filesystem under another mount, it would wait for itself and could never be killed.
	if mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", h.init.Process.Pid)); err == nil {
		defer func() { _ = mounts.Close() }()
	}
	_ = h.init.Process.Kill()
	if err := h.spec.Cgroup.Destroy(); err != nil {
		return errors.Join(err, h.lifeline.Close())
	}
	_ = h.init.Wait()
	return nil
}

// Path returns the path by which the machine reaches one of the host's files.
func (h *Host) Path(path string) string {
	return filepath.Join("/proc", strconv.Itoa(h.init.Process.Pid), "root", path)
}

// Run runs a program in the host, and returns its standard output.
func (h *Host) Run(ctx context.Context, argv ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd, err := h.start(ctx, argv, &stdout, &stderr)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %s: %w: %s", h.spec.Name, strings.Join(argv, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), err
}

// Spawn starts a program in the host. Its output is appended to /var/log/NAME.log there.
func (h *Host) Spawn(name string, argv ...string) (*Daemon, error) {
	log, err := os.OpenFile(filepath.Join(h.spec.Disk, "var/log", name+".log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd, err := h.start(context.Background(), argv, log, log)
	if err != nil {
		return nil, fmt.Errorf("%s: start %s: %w", h.spec.Name, name, err)
	}
	d := &Daemon{process: cmd.Process, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(d.done)
	}()
	return d, nil
}

// start forks into the host's PID namespace, which only a parent can choose.
// nodeinit enters the other namespaces.
func (h *Host) start(ctx context.Context, argv []string, stdout, stderr io.Writer) (*exec.Cmd, error) {
	pid := strconv.Itoa(h.init.Process.Pid)
	cgroups := strings.Join(h.spec.Cgroup.Child(SystemCgroup).Dirs(), ":")
	cmd := exec.CommandContext(ctx, h.spec.Init, append([]string{"enter", pid, cgroups}, argv...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = h.spec.Env, stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd, Within("/proc/"+pid+"/ns/pid", "pid", cmd.Start)
}

// Within calls f on a thread that has entered the namespace at path, whose kind is "net" or "pid".
func Within(path, kind string, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/" + kind)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		defer func() { _ = home.Close() }()
		target, err := os.Open(path)
		if err == nil {
			err = errors.Join(unix.Setns(int(target.Fd()), 0), target.Close())
		}
		if err == nil {
			err = f()
		}
		// A thread that cannot return stays locked, and ends with this goroutine.
		if unix.Setns(int(home.Fd()), 0) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
