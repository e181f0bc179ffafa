package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/host"
)

// Confine leaves the host and its pods one CPU, until undo is called. Whatever they then
// want, the other hosts have the rest of the machine.
func (n *Node) Confine() (undo func() error, err error) {
	cgroup := n.cluster.site.cgroup.Child(n.Name)
	i := slices.IndexFunc(cgroup, func(h host.Hierarchy) bool {
		return cgroup.V2() || slices.Contains(strings.Split(h.Controllers, ","), "cpuset")
	})
	if i < 0 {
		return nil, errors.New("the machine has no cpuset controller")
	}
	root := cgroup[i].Dir
	before, err := os.ReadFile(filepath.Join(root, cpusFile))
	if err != nil {
		return nil, err
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	// On v1 no cgroup may have a CPU that its parent lacks, so children lose theirs first and regain them last.
	files := cpusFiles(root)
	slices.Reverse(files)
	return func() error { return writeEach(cpusFiles(root), before) }, writeEach(files, []byte(strconv.Itoa(cpu)))
}

// Pause freezes the host and its pods, as a hypervisor does, until wake is called. Its clocks run on.
func (n *Node) Pause() (wake func() error, err error) {
	cgroup := n.cluster.site.cgroup.Child(n.Name)
	file, frozen, thawed := filepath.Join(cgroup[0].Dir, "cgroup.freeze"), "1", "0"
	if i := slices.IndexFunc(cgroup, func(h host.Hierarchy) bool { return h.Controllers == "freezer" }); i >= 0 {
		file, frozen, thawed = filepath.Join(cgroup[i].Dir, "freezer.state"), "FROZEN", "THAWED"
	}
	return func() error { return os.WriteFile(file, []byte(thawed), 0) }, os.WriteFile(file, []byte(frozen), 0)
}

const cpusFile = "cpuset.cpus"

// cpusFiles lists the CPU sets of a cgroup and of those below it, parents first.
func cpusFiles(root string) (files []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			files = append(files, filepath.Join(path, cpusFile))
		}
		return nil
	})
	return files
}

// writeEach passes over a cgroup that has vanished, or that has no such file.
func writeEach(files []string, value []byte) error {
	for _, file := range files {
		f, err := os.OpenFile(file, os.O_WRONLY, 0)
		if err == nil {
			_, err = f.Write(value)
			err = errors.Join(err, f.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	return nil
}
