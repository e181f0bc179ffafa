package fence

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	ossignal "os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The tests run as PID 1 of fresh mount, network and PID namespaces, in which
// /sys/fs/cgroup shows only a scratch cgroup. They cannot reach a real pod.
const (
	roleEnv    = "FENCE_TEST_ROLE"
	scratchEnv = "FENCE_TEST_CGROUP"
	cgroupRoot = "/sys/fs/cgroup"
	// scratchDir holds the scratch cgroup of each hierarchy, under its name.
	scratchDir = "/run/scratch"
)

func TestMain(m *testing.M) {
	var err error
	switch role := os.Getenv(roleEnv); {
	case role == "" && os.Geteuid() != 0:
		os.Exit(m.Run())
	case role == "":
		err = runInNamespaces()
	case role == "init":
		if err = setUpNamespaces(); err == nil {
			os.Exit(m.Run())
		}
	default:
		err = work(role, os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// hierarchies maps names to mount points; "v2" is the unified one.
func hierarchies() map[string]string {
	found := map[string]string{}
	for _, name := range []string{"", "unified", "freezer", "pids", "devices", "cpu", "memory"} {
		var st unix.Statfs_t
		dir := filepath.Join(cgroupRoot, name)
		if unix.Statfs(dir, &st) != nil {
			continue
		}
		switch st.Type {
		case unix.CGROUP2_SUPER_MAGIC:
			found["v2"] = dir
		case unix.CGROUP_SUPER_MAGIC:
			found[name] = dir
		}
	}
	return found
}

func runInNamespaces() (err error) {
	env, name := fetchPrograms(), "picket-test-"+rand.Text()
	var scratch []string
	for _, dir := range hierarchies() {
		if dir == cgroupRoot {
			_ = os.WriteFile(dir+"/cgroup.subtree_control", []byte("+pids"), 0)
		}
		if err := os.Mkdir(dir+"/"+name, 0o755); err != nil {
			return err
		}
		scratch = append(scratch, dir+"/"+name)
		defer func() { err = errors.Join(err, removeCgroup(dir+"/"+name)) }()
	}
	alive, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(env, roleEnv+"=init", scratchEnv+"="+name)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{childEnd}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID}
	ossignal.Notify(make(chan os.Signal, 1), os.Interrupt) // The child gets it too; stay to clean up.
	if err := cmd.Start(); err != nil {
		return err
	}
	// The last process to leave the mount namespace unmounts it. A FUSE client would wait for itself there.
	if mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", cmd.Process.Pid)); err == nil {
		defer func() { _ = mounts.Close() }()
	}
	_ = childEnd.Close()
	_, _ = io.Copy(io.Discard, alive)
	// A PID namespace cannot end while one of its tasks is frozen.
	for _, dir := range scratch {
		for _, group := range cgroupsUnder(dir) {
			_ = writeExisting(group+"/freezer.state", "THAWED")
		}
	}
	return cmd.Wait()
}

func setUpNamespaces() error {
	unix.CloseOnExec(3)
	errs := []error{unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")}
	if errs[0] != nil {
		return errs[0]
	}
	errs = append(errs, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}), mount("proc", "/proc", "proc", 0))
	for _, dir := range []string{"/run", "/var/lib", "/var/log"} {
		errs = append(errs, mount("tmpfs", dir, "tmpfs", 0))
	}
	for name, dir := range hierarchies() {
		errs = append(errs, mount(dir+"/"+os.Getenv(scratchEnv), scratchDir+"/"+name, "", unix.MS_BIND))
	}
	return errors.Join(append(errs, unix.Unmount(cgroupRoot, unix.MNT_DETACH), mount("tmpfs", cgroupRoot, "tmpfs", 0))...)
}

func mount(source, target, kind string, flags uintptr) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func writeExisting(file, text string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

// cgroupsUnder lists children before their parents.
func cgroupsUnder(dir string) (dirs []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	slices.Reverse(dirs)
	return dirs
}

func removeCgroup(dir string) (err error) {
	poll(func() bool {
		for _, group := range cgroupsUnder(dir) {
			err = os.Remove(group)
		}
		return err == nil
	})
	return err
}

// poll waits for the kernel, which offers no other way to learn most of what the tests ask.
func poll(done func() bool) bool {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(20 * time.Second); !done(); <-tick.C {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// work is a pod's process. It says that it is ready, and waits to be let go.
func work(role, path string) error {
	ossignal.Notify(make(chan os.Signal, 1), unix.SIGTERM)
	fmt.Println()
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	if role == "blind" {
		return fenceBlind(path)
	}
	if role == "stat" {
		_, err := os.Stat(path)
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if role == "sync" {
		flags = os.O_WRONLY | os.O_CREATE | os.O_SYNC
	}
	f, err := os.OpenFile(path, flags, 0o600)
	for tick := time.NewTicker(2 * time.Millisecond); err == nil; <-tick.C {
		_, err = f.WriteString(dirtyMark)
	}
	return err
}

const dirtyMark = "picket-dirty-page\n"
