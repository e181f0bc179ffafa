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

// Threads is empty once the process has ended.
func (p Process) Threads() (live []int) {
	if now, _ := Find(p.PID); now != p {
		return nil
	}
	for _, id := range numbered(Path(p.PID, "task")) {
		if !Finished(id) {
			live = append(live, id)
		}
	}
	return live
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
