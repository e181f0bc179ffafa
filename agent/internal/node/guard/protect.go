package guard

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/node/footprint"
)

// protect shields the guard from a node that is short of memory or CPU, as far
// as the kernel allows. What it refuses is logged and done without.
func protect(log *slog.Logger) {
	_ = writeValue("/proc/self/comm", cgroupName)
	// Every processor costs memory, and the guard's work is system calls.
	runtime.GOMAXPROCS(2)
	// Locked memory is never given back, so the heap is kept from growing.
	debug.SetGCPercent(footprint.GCPercent)
	if err := writeValue("/proc/self/oom_score_adj", "-1000"); err != nil {
		log.Warn("Not protected from the OOM killer", "error", err)
	}
	if err := raisePriority(); err != nil {
		log.Warn("Running at normal priority", "error", err)
	}
	if err := lockMemory(); err != nil {
		log.Warn("Memory is not locked", "error", err)
	}
}

// ProtectAgent gives the calling agent the guard's priority, and keeps the code that it
// uses in memory. What the kernel refuses is logged and done without. The agent's OOM
// score stays as it is, so that a leak can end it.
func ProtectAgent(log *slog.Logger) {
	if err := raisePriority(); err != nil {
		log.Warn("Running at normal priority", "error", err)
	}
	if err := footprint.Lock(); err != nil {
		log.Warn("Memory is not locked", "error", err)
	}
}

// niceness is that of guard and agent alike. Their cgroups keep either from starving the other.
const niceness = -15

// raisePriority renices each thread; later ones inherit it. The second round
// finds a thread that was started during the first.
func raisePriority() error {
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			if err := unix.Setpriority(unix.PRIO_PROCESS, tid, niceness); err != nil && !errors.Is(err, unix.ESRCH) {
				return os.NewSyscallError("setpriority", err)
			}
		}
	}
	return nil
}

// exposeToOOM gives a stand-in the score of a node-critical pod in place of the
// guard's immunity. It has no memory limit, so a leak must be able to end it.
func exposeToOOM(pid int) {
	path := fmt.Sprintf("/proc/%d/oom_score_adj", pid)
	if score, _ := os.ReadFile(path); string(score) == "-1000\n" {
		_ = writeValue(path, "-997")
	}
}
