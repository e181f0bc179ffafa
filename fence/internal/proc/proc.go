// Package proc asks the kernel about tasks, by their IDs in the caller's PID namespace.
package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Check fails unless /proc numbers tasks as the caller's PID namespace does.
// Nothing else in this package can be trusted without that.
func Check() error {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return fmt.Errorf("/proc is not usable: %w", err)
	}
	if self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc belongs to another PID namespace")
	}
	return nil
}

// Path returns the path of one of a task's files.
func Path(id int, file string) string { return "/proc/" + strconv.Itoa(id) + "/" + file }

// Finished reports whether a task is gone, a zombie, or so far into its exit
// that it has given up its memory, files and namespaces. ID 0 stands for a task
// in another PID namespace, of which nothing is known.
func Finished(id int) bool {
	if id <= 0 {
		return false
	}
	_, err := os.Readlink(Path(id, "ns/net"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return Check() == nil
	}
	return false
}

// Pending reports whether any of the signals waits to be delivered to a task.
func Pending(id int, signals ...unix.Signal) bool {
	fields := status(id)
	own, _ := strconv.ParseUint(fields["SigPnd"], 16, 64)
	shared, _ := strconv.ParseUint(fields["ShdPnd"], 16, 64)
	for _, s := range signals {
		if (own|shared)&(1<<(s-1)) != 0 {
			return true
		}
	}
	return false
}

// Describe names a task and where it waits, for people.
func Describe(id int) string {
	if id <= 0 {
		return "a task outside picket's PID namespace"
	}
	fields := status(id)
	text := fmt.Sprintf("task %d %q, state %s", id, fields["Name"], fields["State"])
	if wchan, err := os.ReadFile(Path(id, "wchan")); err == nil && len(wchan) > 1 {
		text += ", in " + string(wchan)
	}
	return text
}

// Oldest returns the process that started first, or 0 if none is left. It can
// block on a process that is stuck in execve.
func Oldest(pids []int) int {
	oldest, since := 0, uint64(0)
	for _, pid := range pids {
		p, found := Find(pid)
		if found && (oldest == 0 || p.Start < since || p.Start == since && pid < oldest) {
			oldest, since = pid, p.Start
		}
	}
	return oldest
}

func status(id int) map[string]string {
	data, _ := os.ReadFile(Path(id, "status")) // A task that is gone has no fields.
	fields := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			fields[key] = strings.TrimSpace(value)
		}
	}
	return fields
}

// Busiest picks, from a list that is not empty, the task most likely to be stuck:
// one that waits somewhere other than in the freezer.
func Busiest(ids []int) int {
	for _, id := range ids {
		wchan, _ := os.ReadFile(Path(id, "wchan"))
		switch string(wchan) {
		case "__refrigerator", "do_freezer_trap", "get_signal":
		default:
			return id
		}
	}
	return ids[0]
}
