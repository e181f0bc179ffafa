package guard

import (
	"debug/elf"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/node/footprint"
)

// stopPath lists the packages whose code runs between a deadline and the pods'
// stop and seal. A name that ends in a slash also covers the packages below it.
var stopPath = []string{
	"github.com/picket-dev/picket/agent/internal/node/guard", "github.com/picket-dev/picket/agent/internal/clock/boottime",
	"github.com/picket-dev/picket/fence/", "github.com/fsnotify/fsnotify", "golang.org/x/sys/unix",
	"github.com/google/nftables/", "github.com/mdlayher/", "github.com/moby/sys/mountinfo", "github.com/google/renameio/v2", "net/netip",
	"bufio", "bytes", "cmp", "context", "encoding", "encoding/json/", "errors", "fmt", "hash/crc32", "internal/", "io/", "iter",
	"log/slog/", "maps", "math", "os/", "path/", "reflect", "regexp/", "runtime/", "slices", "sort", "strconv",
	"strings", "sync/", "syscall", "time", "unicode/",
}

// lockMemory makes the stop step independent of the disk. Locking the whole
// executable would mostly lock API clients that the guard never runs, so it
// loads the stop path's code and tables and all data, and locks anything else
// when it is first used.
func lockMemory() error {
	exe, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = exe.Close() }()
	text := exe.Section(".text")
	if text == nil || exe.Type != elf.ET_EXEC {
		// A position-independent build is not where its headers say.
		return os.NewSyscallError("mlockall", unix.Mlockall(unix.MCL_CURRENT|unix.MCL_FUTURE))
	}
	const step = 1024
	var code []uint64
	for pc := text.Addr; pc < text.Addr+text.Size; pc += step {
		if onStopPath(pc) {
			code = append(code, pc)
		}
	}
	// Unmap what start-up and that search have read, or it would be locked too.
	footprint.Shed()
	if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT); err != nil {
		return os.NewSyscallError("mlockall", err)
	}
	var errs []error
	load := func(addr, size uint64) { errs = append(errs, onPages(unix.SYS_MLOCK, addr, size, 0)) }
	// Starting a stand-in reads the file's header.
	load(text.Addr-text.Offset, 1)
	for _, s := range exe.Sections {
		if s.Flags&elf.SHF_ALLOC != 0 && s.Type == elf.SHT_PROGBITS && s != text && s.Name != ".gopclntab" && s.Size > 0 {
			load(s.Addr, s.Size)
		}
	}
	for _, start := range code {
		// The neighbours cover functions that the samples fell between.
		from, to := max(start-step, text.Addr), min(start+step, text.Addr+text.Size)
		load(from, to-from)
		// Growing a stack reads the tables of the functions on it.
		for pc := uintptr(from); pc < uintptr(to); pc += step / 4 {
			if f := runtime.FuncForPC(pc); f != nil {
				f.FileLine(pc)
			}
		}
	}
	return errors.Join(errs...)
}

func onStopPath(pc uint64) bool {
	f := runtime.FuncForPC(uintptr(pc))
	if f == nil {
		return false
	}
	// At the entry, the answer is not a function that was inlined there.
	name, _, _ := strings.Cut(runtime.FuncForPC(f.Entry()).Name(), "[")
	slash := strings.LastIndexByte(name, '/') + 1
	base, _, qualified := strings.Cut(name[slash:], ".")
	pkg := name[:slash] + base
	// Parts of the runtime's assembly belong to no package.
	return !qualified || slices.ContainsFunc(stopPath, func(p string) bool {
		return pkg == p || strings.HasSuffix(p, "/") && strings.HasPrefix(pkg+"/", p)
	})
}

func onPages(call uintptr, addr, size uint64, arg uintptr) error {
	offset := addr % uint64(os.Getpagesize())
	if _, _, errno := unix.Syscall(call, uintptr(addr-offset), uintptr(size+offset), arg); errno != 0 {
		return errno
	}
	return nil
}
