package cgroups

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Unified is the v2 hierarchy, by which the kernel tells whose a socket is. Beside v1 it
// has no controllers, and the same paths.
type Unified struct{ Root string }

// OpenUnified finds it under root, which is the host's /sys/fs/cgroup.
func OpenUnified(root string) (Unified, error) {
	if isFilesystem(root, unix.CGROUP2_SUPER_MAGIC) {
		return Unified{root}, nil
	}
	if root += "/unified"; !isFilesystem(root, unix.CGROUP2_SUPER_MAGIC) {
		return Unified{}, errors.New("it has only cgroup v1: mount cgroup2 at /sys/fs/cgroup, or beside v1 at /sys/fs/cgroup/unified")
	}
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // It fails only for a bad address.
	if _, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor); err != nil || major*100+minor < 515 {
		return Unified{}, fmt.Errorf("beside cgroup v1, Linux tells whose a socket is only from 5.15 on, and this is %d.%d", major, minor)
	}
	return Unified{root}, nil
}

// ID returns the kernel's number for the cgroup at a path, or zero if there is none.
func (u Unified) ID(path string) uint64 {
	var st unix.Stat_t
	if unix.Stat(u.Root+path, &st) != nil {
		return 0
	}
	return st.Ino
}

// Populated reports whether a process is in the cgroup at a path, or below it.
func (u Unified) Populated(path string) bool {
	events, _ := read(u.Root + path + "/cgroup.events") // One that is gone has no process.
	return strings.Contains(events, "populated 1")
}

// Living returns the IDs of the cgroups that are populated.
func (u Unified) Living() (map[uint64]bool, error) {
	dirs, err := subtree(u.Root)
	living := map[uint64]bool{u.ID(""): true}
	for _, dir := range dirs {
		if path := strings.TrimPrefix(dir, u.Root); u.Populated(path) {
			living[u.ID(path)] = true
		}
	}
	return living, err
}
