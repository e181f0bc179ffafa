package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The fields of /proc/ID/stat that follow the name.
const (
	statState     = 0
	statParent    = 1
	statFlags     = 6
	statStartTime = 19

	// flagExiting is PF_EXITING.
	flagExiting = 4
)

// stat is empty for a task that is gone. It can block on a process that is stuck in execve.
type stat [][]byte

func statOf(id int) stat {
	data, _ := os.ReadFile(Path(id, "stat"))
	// The name may hold anything, so fields count from its closing bracket.
	if fields := bytes.Fields(data[bytes.LastIndexByte(data, ')')+1:]); len(fields) > statStartTime {
		return fields
	}
	return nil
}

func (s stat) number(field int) uint64 {
	n, _ := strconv.ParseUint(string(s[field]), 10, 64) // The kernel writes numbers here.
	return n
}

// Asleep reports whether a task waits in the kernel, or is gone. If it has also been
// frozen, stopped or killed, it runs none of its own code again when it wakes.
func Asleep(id int) bool {
	s := statOf(id)
	return id > 0 && (s == nil || s[statState][0] != 'R')
}

// Doomed reports whether a task has been killed, and can only finish the call that it is in.
func Doomed(id int) bool {
	// In this order, a task that takes the signal meanwhile is not missed for long.
	if Pending(id, unix.SIGKILL) || Finished(id) {
		return true
	}
	s := statOf(id)
	return s != nil && s.number(statFlags)&flagExiting != 0
}

// All lists the node's processes.
func All() []int { return numbered("/proc") }

func numbered(dir string) (ids []int) {
	entries, _ := os.ReadDir(dir) // A process that is gone has no entries.
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Process names one process for good, since a later one with its ID has another start.
type Process struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

// Find returns the process that has the ID now.
func Find(pid int) (p Process, found bool) {
	s := statOf(pid)
	if s == nil {
		return p, false
	}
	return Process{pid, s.number(statStartTime)}, true
}

// Threads includes those that are ending, and is empty once the process is gone.
func (p Process) Threads() []int {
	if now, _ := Find(p.PID); now != p {
		return nil
	}
	return numbered(Path(p.PID, "task"))
}

// Live returns a thread that has not ended. The first may have, while others go on.
func (p Process) Live() (thread int, found bool) {
	for _, id := range p.Threads() {
		if !Finished(id) {
			return id, true
		}
	}
	return 0, false
}

// Stop keeps every thread from running its own code again, and waits for none. A signal
// to the process would not do: the others run on until the one thread that gets it does.
func (p Process) Stop() error {
	for _, id := range p.Threads() {
		if err := unix.Tgkill(p.PID, id, unix.SIGSTOP); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// Signal never reaches another process. One that has ended is no error.
func (p Process) Signal(signal unix.Signal) error {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
		if now, _ := Find(p.PID); now == p {
			err = unix.PidfdSendSignal(fd, signal, nil, 0)
		}
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// WithDescendants adds the processes' children, and theirs.
func WithDescendants(family []Process) []Process {
	children := map[int][]Process{}
	for _, pid := range All() {
		if s := statOf(pid); s != nil {
			parent := int(s.number(statParent))
			children[parent] = append(children[parent], Process{pid, s.number(statStartTime)})
		}
	}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].PID]...)
		delete(children, family[i].PID)
	}
	return family
}

// Files says what each of a process's descriptors leads to.
func Files(pid int) map[int]string {
	files := map[int]string{}
	for _, fd := range numbered(Path(pid, "fd")) {
		if target, err := os.Readlink(Path(pid, "fd/"+strconv.Itoa(fd))); err == nil {
			files[fd] = target
		}
	}
	return files
}

// Sockets returns the inode numbers of the sockets that a process holds.
func Sockets(pid int) (inodes []uint64) {
	for _, target := range Files(pid) {
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64) // The kernel writes a number here.
			inodes = append(inodes, inode)
		}
	}
	return inodes
}
