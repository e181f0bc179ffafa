package footprint

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

// kibibytes reads a figure of this process.
func kibibytes(t *testing.T, field string) (size int) {
	t.Helper()
	status, err := os.ReadFile("/proc/self/status")
	if err == nil {
		_, rest, _ := strings.Cut(string(status), field+":")
		_, err = fmt.Sscan(rest, &size)
	}
	if err != nil {
		t.Fatal(err)
	}
	return size
}

func TestLockKeepsUsedPagesAndLoadsNone(t *testing.T) {
	if os.Geteuid() != 0 {
		sandbox.Lacks(t, "root")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const size = 16 << 20
	path := t.TempDir() + "/file"
	must(os.WriteFile(path, make([]byte, size), 0o600))
	file, err := os.Open(path)
	must(err)
	defer func() { _ = file.Close() }()
	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	must(err)
	heap, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(err)

	before := kibibytes(t, "VmRSS")
	must(Lock())
	defer func() { _ = unix.Munlockall() }()
	if grown := kibibytes(t, "VmRSS") - before; grown > size>>10/4 {
		t.Errorf("locking loaded %d KiB", grown)
	}
	// The kernel refuses to drop what is locked.
	if unix.Madvise(mapped, unix.MADV_DONTNEED) == nil {
		t.Error("a mapped file is not locked")
	}
	if err := unix.Madvise(heap, unix.MADV_DONTNEED); err != nil {
		t.Errorf("anonymous memory cannot be returned: %v", err)
	}
}
