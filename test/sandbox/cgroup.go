package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// CgroupRoot is where a machine mounts its cgroups.
	CgroupRoot = "/sys/fs/cgroup"
	// V2 is the name of the unified hierarchy in [ScratchDir].
	V2 = "v2"

	retryPause    = 5 * time.Millisecond
	removeTimeout = 20 * time.Second
)

// scratch is a sandbox's cgroup in one hierarchy.
type scratch struct {
	// Name is the hierarchy's, Top is where the machine mounts it, and Dir is the cgroup.
	Name, Top, Dir string
}

// hierarchies lists the v2 hierarchy and the named ones of v1, or all for nil. It leaves Dir empty.
func hierarchies(controllers []string) (found []scratch) {
	if filesystemOf(CgroupRoot) == unix.CGROUP2_SUPER_MAGIC {
		return []scratch{{Name: V2, Top: CgroupRoot}}
	}
	entries, _ := os.ReadDir(CgroupRoot) // The caller objects to a machine with no cgroups.
	for _, entry := range entries {
		top := filepath.Join(CgroupRoot, entry.Name())
		// A controller's name may be a symlink, such as cpu to cpu,cpuacct.
		wanted := slices.Contains(controllers, entry.Name()) || controllers == nil && entry.IsDir()
		switch kind := filesystemOf(top); {
		case kind == unix.CGROUP2_SUPER_MAGIC:
			found = append(found, scratch{Name: V2, Top: top})
		case kind == unix.CGROUP_SUPER_MAGIC && wanted:
			found = append(found, scratch{Name: entry.Name(), Top: top})
		}
	}
	return found
}

func filesystemOf(dir string) int64 {
	var stat unix.Statfs_t
	_ = unix.Statfs(dir, &stat) // What is missing has type 0.
	return int64(stat.Type)     //nolint:unconvert // The type differs by architecture.
}

// makeScratch makes a cgroup in each hierarchy. With an error, it still returns those that it made.
func makeScratch(controllers []string) (made []scratch, err error) {
	for _, group := range hierarchies(controllers) {
		if group.Top == CgroupRoot {
			_ = Write(filepath.Join(CgroupRoot, "cgroup.subtree_control"), "+pids") // A test that needs it says so.
		}
		// The dot keeps a fence on this machine from looking for pods in it.
		if group.Dir, err = os.MkdirTemp(group.parent(), "picket-test."); err != nil {
			return made, err
		}
		InheritCpuset(group.Dir)
		made = append(made, group)
	}
	if len(made) == 0 {
		return nil, fmt.Errorf("no cgroups are mounted at %s", CgroupRoot)
	}
	return made, nil
}

// parent is this process's own cgroup on v1, so that its limits bind the sandbox too. On
// v2 it is the top, because a cgroup that has processes cannot hand controllers down.
func (s scratch) parent() string {
	own, _ := os.ReadFile("/proc/self/cgroup") // The top will do.
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		dir := filepath.Join(s.Top, fields[2])
		if strings.TrimPrefix(fields[1], "name=") == s.Name && filesystemOf(dir) == unix.CGROUP_SUPER_MAGIC {
			return dir
		}
	}
	return s.Top
}

// InheritCpuset gives a new cgroup its parent's CPUs and memory nodes, without which
// a v1 cpuset admits no process.
func InheritCpuset(dir string) {
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), name)); err == nil {
			_ = Write(filepath.Join(dir, name), string(value))
		}
	}
}

// subtree lists a cgroup and those below it, parents first.
func subtree(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// Thaw lets the tasks in a cgroup and below it run, on either version.
func Thaw(top string) {
	for _, dir := range subtree(top) {
		_ = Write(filepath.Join(dir, "freezer.state"), "THAWED")
		_ = Write(filepath.Join(dir, "cgroup.freeze"), "0")
	}
}

// RemoveCgroup removes a cgroup and those below it. It waits for tasks that are dying, and kills none.
func RemoveCgroup(top string) error {
	for end := time.Now().Add(removeTimeout); ; time.Sleep(retryPause) {
		Thaw(top)
		var err error
		for _, dir := range slices.Backward(subtree(top)) {
			err = os.Remove(dir)
		}
		// The top comes last, so err is about it.
		if err == nil || time.Now().After(end) {
			return err
		}
	}
}

// Write writes to a kernel file, and never creates one.
func Write(file, text string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
