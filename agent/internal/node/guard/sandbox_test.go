package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	insideVar  = "TEST_INSIDE_NODE"
)

// onNode runs the calling test again as PID 1 of new mount, PID, network and
// cgroup namespaces, where it can see no process or cgroup but its own.
func onNode(t *testing.T, body func(n *node)) {
	t.Helper()
	if os.Getenv(insideVar) != "" && os.Getpid() == 1 {
		body(newNode(t))
		return
	}
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("this test needs root")
		}
		t.Skip("this test needs root")
	}
	t.Parallel()
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+part+"$")
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "node", "-test.v", "-test.timeout=2m", "-test.run", strings.Join(pattern, "/"))
	cmd.Env = append(os.Environ(), insideVar+"="+strings.Join(makeCgroups(t), ":"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("the test failed on its node: %v", err)
	}
}

// makeCgroups makes the node's cgroup in each hierarchy: below this process's own on v1.
func makeCgroups(t *testing.T) (dirs []string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	for _, top := range hierarchies(cgroupRoot) {
		parent := top
		for line := range strings.Lines(string(own)) {
			f := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if strings.TrimPrefix(f[1], "name=") == filepath.Base(top) && exists(filepath.Join(top, f[2])) {
				parent = filepath.Join(top, f[2])
			}
		}
		// The dot keeps a fence on this machine from looking for pods in it.
		dir, err := os.MkdirTemp(parent, "guard-test.")
		must(t, err)
		t.Cleanup(func() { removeTree(t, dir) })
		inheritCpuset(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

func inheritCpuset(dir string) {
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), name)); err == nil {
			_ = writeValue(filepath.Join(dir, name), string(value))
		}
	}
}

func subtree(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func thaw(top string) {
	for _, dir := range subtree(top) {
		_ = writeValue(filepath.Join(dir, "freezer.state"), "THAWED")
		_ = writeValue(filepath.Join(dir, "cgroup.freeze"), "0")
	}
}

func removeTree(t *testing.T, top string) {
	for end := time.Now().Add(10 * time.Second); exists(top); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Errorf("cannot remove %s", top)
			return
		}
		thaw(top)
		for _, dir := range slices.Backward(subtree(top)) {
			_ = unix.Rmdir(dir)
		}
	}
}

// becomeNode enters the node's cgroups, mounts them as the only ones, and runs the test.
func becomeNode(args []string) error {
	runtime.LockOSThread()
	if os.Getpid() != 1 {
		return errors.New("not in a PID namespace of its own")
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return err
	}
	mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return !slices.Contains(hierarchies(cgroupRoot), m.Mountpoint) })
	for dir := range strings.SplitSeq(os.Getenv(insideVar), ":") {
		if err := join(dir); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err != nil {
		return err
	}
	errs := []error{unix.Mount("proc", "/proc", "proc", 0, "")}
	for _, dir := range []string{cgroupRoot, "/run", "/var/log", "/var/lib"} {
		errs = append(errs, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	for _, m := range mounts {
		options := m.VFSOptions
		if m.FSType == "cgroup2" {
			options = ""
		} else {
			kept := slices.DeleteFunc(strings.Split(options, ","), func(o string) bool { return strings.HasPrefix(o, "release_agent") })
			options = strings.Join(kept, ",")
		}
		errs = append(errs, os.MkdirAll(m.Mountpoint, 0o755), unix.Mount(m.FSType, m.Mountpoint, m.FSType, 0, options))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("mount the node's filesystems: %w", err)
	}
	return unix.Exec("/proc/self/exe", append([]string{"guard.test"}, args...), os.Environ())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
