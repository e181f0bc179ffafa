package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// ScratchDir holds the scratch cgroup of each hierarchy, under the hierarchy's name or [V2].
	ScratchDir = "/run/scratch"

	self = "/proc/self/exe"
	// planVar carries the plan from Run to Enter.
	planVar = "PICKET_SANDBOX"
	// enteredVar is set once the plan has been carried out, and the binary starts once more.
	enteredVar = "PICKET_SANDBOX_ENTERED"
	// aliveFD is the pipe by which Run learns that PID 1 has exited.
	aliveFD = 3
)

type plan struct {
	Cgroups []scratch
	AsHost  bool
}

// Inside reports whether this process is PID 1 of a sandbox.
func Inside() bool { return os.Getpid() == 1 && os.Getenv(planVar) != "" }

// Enter sets up the sandbox if this process is PID 1 of one, and otherwise does nothing.
// TestMain must call it first, and must run no test after an error.
func Enter() error {
	if !Inside() {
		return nil
	}
	if os.Getenv(enteredVar) == "" {
		var p plan
		if err := json.Unmarshal([]byte(os.Getenv(planVar)), &p); err != nil {
			return fmt.Errorf("read %s: %w", planVar, err)
		}
		if err := p.hideMachine(); err != nil {
			return err
		}
		if p.AsHost {
			return p.restartAsHost()
		}
	}
	unix.CloseOnExec(aliveFD)
	return nil
}

func (p plan) hideMachine() error {
	// Until this has succeeded, a mount could spread to the machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	errs := []error{netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}), Mount("proc", "/proc", "proc", 0)}
	for _, dir := range []string{"/run", "/var/lib", "/var/log"} {
		errs = append(errs, Mount("tmpfs", dir, "tmpfs", 0))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, group := range p.Cgroups {
		errs = append(errs, Mount(group.Dir, filepath.Join(ScratchDir, group.Name), "", unix.MS_BIND))
	}
	return errors.Join(append(errs, unix.Unmount(CgroupRoot, unix.MNT_DETACH), Mount("tmpfs", CgroupRoot, "tmpfs", 0))...)
}

// restartAsHost returns only with an error. A new cgroup namespace is one thread's
// alone, so that thread executes the binary again.
func (p plan) restartAsHost() error {
	for _, group := range p.Cgroups {
		if err := Mount(filepath.Join(ScratchDir, group.Name), group.Top, "", unix.MS_MOVE); err != nil {
			return err
		}
		if err := Write(filepath.Join(group.Top, "cgroup.procs"), "0"); err != nil {
			return err
		}
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	return unix.Exec(self, os.Args, append(os.Environ(), enteredVar+"=1"))
}

// Mount makes the target folder and mounts on it. Call it only in a sandbox.
func Mount(source, target, kind string, flags uintptr) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
