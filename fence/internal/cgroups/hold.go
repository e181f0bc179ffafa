package cgroups

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// A hold is recorded in extended attributes of the cgroup itself. Every process
// sees them, they need no disk, and they end with the cgroup. Their names carry
// the format's version.
const (
	heldAttr  = "trusted.picket.v1.held"
	limitAttr = "trusted.picket.v1.pids-max"
)

// Pod is one pod's cgroup. A cgroup that has vanished is no error to any method.
type Pod struct {
	UID string
	// Path is relative to the root of each hierarchy.
	Path string
	tree Tree
}

// Dirs returns the pod's folder in each hierarchy.
func (p Pod) Dirs() []string {
	dirs := p.tree.hierarchies()
	for i := range dirs {
		dirs[i] += p.Path
	}
	return dirs
}

func (p Pod) freezerDir() string { return p.tree.freezer + p.Path }
func (p Pod) pidsDir() string    { return p.tree.pids + p.Path }

// Held reports whether any picket process has left a hold on the pod.
func (p Pod) Held() bool {
	if _, err := unix.Getxattr(p.freezerDir(), heldAttr, nil); err == nil {
		return true
	}
	_, err := unix.Getxattr(p.pidsDir(), limitAttr, nil)
	return err == nil
}

// Freeze keeps the pod's tasks, and any that join it, from returning to user
// space. It does not wait for them. It reports whether that was in force already.
func (p Pod) Freeze() (already bool, err error) {
	if p.Freezing() {
		return true, nil
	}
	// The record comes first, so that no crash leaves a hold that nobody owns.
	// Stopping matters more, and goes ahead without it.
	return false, errors.Join(setAttr(p.freezerDir(), heldAttr, "1"), p.tree.setFrozen(p.freezerDir(), true))
}

// Freezing reports whether a Freeze is in force, though tasks may not have come to rest.
func (p Pod) Freezing() bool {
	flag := "/freezer.self_freezing"
	if p.tree.v2 {
		flag = "/cgroup.freeze"
	}
	state, _ := read(p.freezerDir() + flag)
	return state == "1"
}

func (t Tree) setFrozen(dir string, frozen bool) error {
	file, value := "/freezer.state", "THAWED"
	switch {
	case t.v2 && frozen:
		file, value = "/cgroup.freeze", "1"
	case t.v2:
		file, value = "/cgroup.freeze", "0"
	case frozen:
		value = "FROZEN"
	}
	return unlessGone(write(dir+file, value))
}

// Frozen reports whether every task has come to rest, also those that the
// caller's PID namespace hides.
func (p Pod) Frozen() bool {
	if p.tree.v2 {
		events, _ := read(p.freezerDir() + "/cgroup.events")
		return strings.Contains(events, "frozen 1")
	}
	state, _ := read(p.freezerDir() + "/freezer.state")
	return state == "FROZEN"
}

// Limit sets pids.max to 0, and records the value that it replaces. When the
// kubelet or systemd has rewritten the limit, theirs is the one to restore.
func (p Pod) Limit() error {
	limit, err := read(p.pidsDir() + "/pids.max")
	if err != nil || limit == "0" {
		return unlessGone(err)
	}
	return errors.Join(setAttr(p.pidsDir(), limitAttr, limit), unlessGone(write(p.pidsDir()+"/pids.max", "0")))
}

// Lift undoes Limit and then Freeze, so that no task wakes to a failing fork.
// The records go last: after a crash, the next Lift finishes the work.
func (p Pod) Lift() error {
	if limit, _ := read(p.pidsDir() + "/pids.max"); limit == "0" {
		original := "max" // The kubelet's default, for a hold that could not be recorded.
		var buf [32]byte
		if n, err := unix.Getxattr(p.pidsDir(), limitAttr, buf[:]); err == nil {
			original = string(buf[:n])
		}
		if err := unlessGone(write(p.pidsDir()+"/pids.max", original)); err != nil {
			return err
		}
	}
	if err := p.tree.setFrozen(p.freezerDir(), false); err != nil {
		return err
	}
	// A record that stays only causes another Lift.
	_ = unix.Removexattr(p.pidsDir(), limitAttr)
	_ = unix.Removexattr(p.freezerDir(), heldAttr)
	return nil
}

func setAttr(dir, name, value string) error {
	if err := unlessGone(unix.Setxattr(dir, name, []byte(value), 0)); err != nil {
		return fmt.Errorf("record the hold on %s (needs CAP_SYS_ADMIN): %w", dir, err)
	}
	return nil
}
