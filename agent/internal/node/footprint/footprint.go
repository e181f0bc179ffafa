// Package footprint keeps a process that mostly waits small, quiet and in memory.
package footprint

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock"
)

// GCPercent suits a heap of a few MiB that changes slowly.
const GCPercent = 40

// startUp is long enough for the first lists, handshakes and checks.
const startUp = 10 * time.Second

// mlockOnFault is MLOCK_ONFAULT, which package unix lacks.
const mlockOnFault = 1

// Economise tunes the runtime for an agent, unless GOMAXPROCS or GOGC say
// otherwise, sheds what its start leaves behind, and locks what it uses from then on.
func Economise(ctx context.Context) {
	// Each processor costs memory and wake-ups. One would be cheapest, but a fork or
	// a page fault keeps its processor, and on a slow disk would stall the agent's loop.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(GCPercent)
	}
	if clock.Sleep(ctx, startUp) {
		// Locked pages cannot be shed. The first call of Lock has reported any refusal.
		_ = unix.Munlockall()
		Shed()
		_ = Lock()
	}
}

// Lock keeps each page of a mapped file in memory once this process has used it, so that
// a node which is short of memory cannot make it wait for the disk. It loads nothing,
// and leaves the heap free to be returned.
func Lock() error {
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(mappings)) {
		var start, end uintptr
		var rights, offset, device string
		var inode uint64
		if _, err := fmt.Sscanf(line, "%x-%x %s %s %s %d", &start, &end, &rights, &offset, &device, &inode); err != nil {
			return fmt.Errorf("read /proc/self/maps: %w", err)
		}
		if inode == 0 {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MLOCK2, start, end-start, mlockOnFault); errno != 0 {
			return os.NewSyscallError("mlock2", errno)
		}
	}
	return nil
}

// Shed returns free heap to the kernel, and unmaps the executable's read-only
// pages. They stay in the page cache, and those in use come straight back.
func Shed() {
	// The file is read first, so that the code which reads it is shed too.
	var segments []elf.ProgHeader
	if exe, err := elf.Open("/proc/self/exe"); err == nil {
		for _, p := range exe.Progs {
			// A position-independent build is not where its headers say.
			if exe.Type == elf.ET_EXEC && p.Type == elf.PT_LOAD && p.Flags&elf.PF_W == 0 {
				segments = append(segments, p.ProgHeader)
			}
		}
		_ = exe.Close()
	}
	debug.FreeOSMemory()
	for _, s := range segments {
		offset := s.Vaddr % uint64(os.Getpagesize())
		// A refusal only leaves the pages mapped.
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(s.Vaddr-offset), uintptr(s.Filesz+offset), unix.MADV_DONTNEED)
	}
}
