// Command guestinit is PID 1 of the test guest. It mounts a machine with cgroup
// v2 alone, runs the steps in /steps.json, and powers off.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "guestinit runs only as PID 1 of the test guest")
		os.Exit(2)
	}
	if err := run(); err != nil {
		fmt.Println("guest: failed:", err)
	} else {
		fmt.Println("guest: done")
	}
	// Let the serial port drain.
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

func run() error {
	for _, m := range []struct{ kind, dir, options string }{
		{"proc", "/proc", ""},
		{"sysfs", "/sys", ""},
		{"devtmpfs", "/dev", ""},
		{"cgroup2", "/sys/fs/cgroup", "nsdelegate"},
		{"tmpfs", "/run", ""},
		{"tmpfs", "/tmp", ""},
		{"tmpfs", "/var/lib", ""},
		{"tmpfs", "/var/log", ""},
	} {
		if err := os.MkdirAll(m.dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.dir, m.kind, 0, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.dir, err)
		}
	}
	// As systemd does.
	if err := os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+cpu +memory +pids"), 0); err != nil {
		return err
	}
	data, err := os.ReadFile("/steps.json")
	if err != nil {
		return err
	}
	var steps [][]string
	if err := json.Unmarshal(data, &steps); err != nil {
		return err
	}
	for _, step := range steps {
		if err := do(step[0], step[1:]); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(step, " "), err)
		}
	}
	return nil
}

// do runs a program, or the built-in "insmod FILE [PARAMETER...]" or "rmmod NAME".
func do(name string, args []string) error {
	switch name {
	case "insmod":
		image, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		return unix.InitModule(image, strings.Join(args[1:], " "))
	case "rmmod":
		return unix.DeleteModule(args[0], 0)
	}
	cmd := exec.Command(name, args...)
	// With CI set, a test that lacks something fails and does not skip.
	cmd.Env = []string{"CI=true", "PATH=/bin", "HOME=/tmp"}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
