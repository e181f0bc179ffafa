// Package footprint keeps a process that mostly waits small and quiet.
package footprint

import (
	"context"
	"debug/elf"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock"
)

// GCPercent suits a heap of a few MiB that changes slowly.
const GCPercent = 40

// startUp is long enough for the first lists, handshakes and checks.
const startUp = 10 * time.Second

// Economise tunes the runtime for an agent, unless GOMAXPROCS or GOGC say
// otherwise, and sheds what its start leaves behind.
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
		Shed()
	}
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
