package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence"
)

const (
	// cgroupName is the cgroup of guards and stand-ins, at the top of every hierarchy.
	cgroupName = "picket-guard"
	// agentCgroupName is that of agents in pods, at the top of the hierarchy that shares out CPU.
	agentCgroupName = "picket-agent"
)

// cgroup takes this process out of the reach of whatever ends the agent's
// container or unit.
type cgroup struct {
	hostRoot    string
	hierarchies []string
}

func (c *cgroup) enter() error {
	c.hierarchies = hierarchies(filepath.Join(c.hostRoot, "sys/fs/cgroup"))
	if len(c.hierarchies) == 0 {
		return fmt.Errorf("no cgroups are mounted at %s", filepath.Join(c.hostRoot, "sys/fs/cgroup"))
	}
	return asHost(func() error {
		for _, top := range c.hierarchies {
			if err := enterCgroup(top, cgroupName); err != nil {
				return err
			}
		}
		return nil
	})
}

// enterCgroup tries more than once, because a process that is leaving may remove the cgroup under this one.
func enterCgroup(top, name string) (err error) {
	for range 3 {
		if err = createAndJoin(top, filepath.Join(top, name)); err == nil {
			break
		}
	}
	return err
}

func createAndJoin(top, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A new v1 cpuset admits nobody until it has CPUs and memory nodes.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, err := os.ReadFile(filepath.Join(top, name)); err == nil {
			_ = writeValue(filepath.Join(dir, name), string(value))
		}
	}
	// The highest weights, where they exist: busy pods must delay neither their fence nor their permit.
	_ = writeValue(filepath.Join(dir, "cpu.weight"), "10000")
	_ = writeValue(filepath.Join(dir, "cpu.shares"), "262144")
	return join(dir)
}

func join(dir string) error { return writeValue(filepath.Join(dir, "cgroup.procs"), "0") }

// leave removes picket's cgroups, except those that another of its processes is in.
func (c *cgroup) leave() {
	_ = asHost(func() error {
		for _, top := range c.hierarchies {
			joinTop(top)
			removeCgroups(top)
		}
		return nil
	})
}

func joinTop(top string) {
	if join(top) != nil {
		// Where the host is itself a container, its top v2 cgroup takes no process.
		_ = join(filepath.Join(top, unifiedPath("/proc/1/cgroup")))
	}
}

// unifiedPath reads a process's v2 cgroup, as the calling thread's cgroup namespace names it.
func unifiedPath(file string) string {
	lines, _ := os.ReadFile(file)
	_, path, _ := strings.Cut(string(lines), "0::")
	return strings.TrimSpace(path)
}

// removeCgroups removes those of picket's cgroups that are empty, as a process that was killed leaves them.
func removeCgroups(top string) {
	for _, name := range []string{cgroupName, agentCgroupName} {
		_ = unix.Rmdir(filepath.Join(top, name))
	}
}

// asHost runs f in the host's cgroup namespace, where that is allowed: under
// nsdelegate no process can leave its own.
func asHost(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := unix.Open("/proc/thread-self/ns/cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return f()
	}
	defer func() { _ = unix.Close(own) }()
	if host, err := unix.Open("/proc/1/ns/cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		if unix.Setns(host, unix.CLONE_NEWCGROUP) == nil {
			defer func() { _ = unix.Setns(own, unix.CLONE_NEWCGROUP) }()
		}
		_ = unix.Close(host)
	}
	return f()
}

// anyPod reports whether the order could still stop anything: it holds unknown
// pods, or one that has a cgroup.
func (c *cgroup) anyPod(order fence.Order) bool {
	found := order.Others != fence.Run
	for _, top := range c.hierarchies {
		_ = filepath.WalkDir(top, func(_ string, entry fs.DirEntry, err error) error {
			if found {
				return fs.SkipAll
			}
			if err == nil && entry.IsDir() {
				// The systemd driver writes a UID's dashes as underscores.
				name := strings.ReplaceAll(strings.TrimSuffix(entry.Name(), ".slice"), "_", "-")
				for uid, action := range order.Pods {
					found = found || action != fence.Run && strings.HasSuffix(name, "pod"+string(uid))
				}
			}
			return nil
		})
	}
	return found
}

// hierarchies lists root if it is a cgroup filesystem, else those mounted just below it.
func hierarchies(root string) []string {
	if isCgroup(root) {
		return []string{root}
	}
	var tops []string
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if dir := filepath.Join(root, entry.Name()); entry.IsDir() && isCgroup(dir) {
			tops = append(tops, dir)
		}
	}
	return tops
}

func isCgroup(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && (stat.Type == unix.CGROUP_SUPER_MAGIC || stat.Type == unix.CGROUP2_SUPER_MAGIC)
}

// writeValue writes to a kernel file, and never creates one.
func writeValue(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
