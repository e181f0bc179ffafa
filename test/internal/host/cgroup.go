package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const labCgroup = "picket-lab"

// Hierarchy is a cgroup's folder in one hierarchy. Controllers is empty on v2, also where that stands beside v1.
type Hierarchy struct {
	Controllers string
	Dir         string
}

// Cgroup is one cgroup, in every hierarchy that the machine uses.
type Cgroup []Hierarchy

// LabCgroup says where the lab's cgroup belongs. On v1 that is below this
// process's own. On v2 it is below the root, because a cgroup that holds a
// process cannot hand controllers down.
func LabCgroup() (Cgroup, error) {
	const root = "/sys/fs/cgroup"
	var stat unix.Statfs_t
	if err := unix.Statfs(root, &stat); err != nil {
		return nil, fmt.Errorf("no cgroups at %s: %w", root, err)
	}
	if stat.Type == unix.CGROUP2_SUPER_MAGIC {
		top := Cgroup{{Dir: root}}
		if err := top.Delegate(); err != nil {
			return nil, fmt.Errorf("the root cgroup hands no controllers down, as happens inside a container: %w", err)
		}
		return top.Child(labCgroup), nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var c Cgroup
	for line := range strings.Lines(string(own)) {
		f := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(f) < 3 {
			continue
		}
		first, _, _ := strings.Cut(f[1], ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			if m.FSType == "cgroup2" {
				return first == ""
			}
			return slices.Contains(strings.Split(m.VFSOptions, ","), first)
		})
		if i >= 0 {
			c = append(c, Hierarchy{f[1], filepath.Join(mounts[i].Mountpoint, strings.TrimPrefix(f[2], mounts[i].Root), labCgroup)})
		}
	}
	if len(c) == 0 {
		return nil, errors.New("no cgroup hierarchy is mounted")
	}
	return c, nil
}

// V2 reports whether this is a cgroup of the unified hierarchy.
func (c Cgroup) V2() bool { return len(c) == 1 && c[0].Controllers == "" }

// Child names a cgroup below c.
func (c Cgroup) Child(name string) Cgroup {
	child := slices.Clone(c)
	for i := range child {
		child[i].Dir = filepath.Join(child[i].Dir, name)
	}
	return child
}

// Dirs returns the cgroup's folders.
func (c Cgroup) Dirs() []string {
	var dirs []string
	for _, h := range c {
		dirs = append(dirs, h.Dir)
	}
	return dirs
}

// Make creates the cgroup, ready to take processes.
func (c Cgroup) Make() error {
	for _, h := range c {
		if err := os.Mkdir(h.Dir, 0o755); err != nil {
			return err
		}
		if !slices.Contains(strings.Split(h.Controllers, ","), "cpuset") {
			continue
		}
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(h.Dir, "..", file))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(h.Dir, file), value, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// Delegate hands the controllers that a kubelet wants down to c's children. Only v2 needs it.
func (c Cgroup) Delegate() error {
	if !c.V2() {
		return nil
	}
	available, err := os.ReadFile(filepath.Join(c[0].Dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(string(available)) {
		if !slices.Contains([]string{"cpu", "cpuset", "memory", "pids", "io", "hugetlb"}, name) {
			continue
		}
		if err := os.WriteFile(filepath.Join(c[0].Dir, "cgroup.subtree_control"), []byte("+"+name), 0); err != nil {
			return fmt.Errorf("enable %s: %w", name, err)
		}
	}
	return nil
}

// Favour gives the cgroup four times the usual share of a busy CPU. Otherwise a
// whole cluster would weigh no more than one compiler beside it, even under nice.
// A machine without the cpu controller goes without.
func (c Cgroup) Favour() {
	for _, h := range c {
		switch {
		case c.V2():
			_ = os.WriteFile(filepath.Join(h.Dir, "cpu.weight"), []byte("400"), 0)
		case slices.Contains(strings.Split(h.Controllers, ","), "cpu"):
			_ = os.WriteFile(filepath.Join(h.Dir, "cpu.shares"), []byte("4096"), 0)
		}
	}
}

// Thaw lets killed tasks die: on v1 a frozen one does not.
func (c Cgroup) Thaw() {
	for _, h := range c {
		if strings.Contains(h.Controllers, "freezer") {
			for _, dir := range subtree(h.Dir) {
				_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
			}
		}
	}
}

// Destroy kills every process in and below the cgroup, and removes it. It
// refuses a cgroup that is not the lab's.
func (c Cgroup) Destroy() error {
	for _, h := range c {
		if !slices.Contains(strings.Split(filepath.Clean(h.Dir), "/"), labCgroup) {
			return fmt.Errorf("%s is not one of the lab's cgroups", h.Dir)
		}
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		var dirs []string
		for _, h := range c {
			dirs = append(dirs, subtree(h.Dir)...)
		}
		if len(dirs) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("cgroup %s still holds a task that cannot be killed", dirs[len(dirs)-1])
		}
		for _, dir := range dirs {
			for _, pid := range members(dir) {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		c.Thaw()
		for _, dir := range slices.Backward(dirs) {
			_ = unix.Rmdir(dir)
		}
	}
}

// subtree lists dir and the folders below it, parents first. Cgroups may vanish meanwhile.
func subtree(dir string) []string {
	var dirs []string
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func members(dir string) []int {
	data, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(data)) {
		// A process outside our PID namespace reads as 0, which kill takes for our own group.
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
