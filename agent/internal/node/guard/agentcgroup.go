package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// EnterAgentCgroup moves an agent that runs in a pod to a top-level cgroup with the guard's
// CPU weight, since no weight among the pods can exceed that of all pods together. The
// agent keeps its container's memory limit, and still ends when its container is killed.
// What the kernel refuses is logged and done without.
//
// placeholderArgs make this executable wait for SIGTERM and then exit with 0. The agent
// calls leave as its last act, which removes the cgroup unless another agent is in it.
func EnterAgentCgroup(hostRoot string, placeholderArgs []string, log *slog.Logger) (leave func()) {
	top, err := moveAgent(filepath.Join(hostRoot, "sys/fs/cgroup"), placeholderArgs, log)
	if err != nil {
		log.Warn("Sharing the CPU with the node's pods", "error", err)
	}
	if top == "" {
		return func() {}
	}
	moved := err == nil
	return func() {
		if moved {
			_ = asHost(func() error { joinTop(top); return nil })
		}
		// A guard that has just been started is still in it for a moment.
		await(context.Background(), yieldTime, func() bool {
			return !errors.Is(unix.Rmdir(filepath.Join(top, agentCgroupName)), unix.EBUSY)
		})
	}
}

// moveAgent returns the top of the hierarchy in which it has tried to move, if any.
func moveAgent(root string, placeholderArgs []string, log *slog.Logger) (top string, err error) {
	if os.Getpid() == 1 {
		return "", errors.New("the host's cgroups are out of reach: set hostPID")
	}
	if isCgroup(root) {
		return root, startPlaceholder(placeholderArgs, func() error {
			return asHost(func() error { return leaveContainer(root, log) })
		})
	}
	// On v1 the other hierarchies still hold the agent to its container.
	for _, top := range hierarchies(root) {
		if _, err := os.Stat(filepath.Join(top, "cpu.shares")); err == nil {
			return top, asHost(func() error { return enterCgroup(top, agentCgroupName) })
		}
	}
	return "", fmt.Errorf("no cpu controller is mounted at %s", root)
}

// leaveContainer moves this process on cgroup v2, and takes its memory limits along.
func leaveContainer(top string, log *slog.Logger) error {
	container := filepath.Join(top, unifiedPath("/proc/thread-self/cgroup"))
	if err := enterCgroup(top, agentCgroupName); err != nil {
		return err
	}
	dir := filepath.Join(top, agentCgroupName)
	if _, err := os.Stat(filepath.Join(dir, "cpu.weight")); err != nil {
		log.Warn("Running with no CPU weight", "error", err)
	}
	for _, name := range []string{"memory.max", "memory.swap.max"} {
		limit, err := os.ReadFile(filepath.Join(container, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue // The container has no such limit either.
		}
		if err == nil {
			err = writeValue(filepath.Join(dir, name), string(limit))
		}
		if err != nil {
			log.Warn("Running without the container's memory limit", "error", err)
		}
	}
	return nil
}
