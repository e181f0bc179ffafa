package volumes

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// The lab's clusters cover cgroup v1. On v2 a BPF program keeps a container from devices.
func TestDrainsFromACgroupV2ThatForbidsDevices(t *testing.T) {
	if host := os.Getenv("PICKET_TEST_HOST"); host != "" {
		var st unix.Stat_t
		must(t, unix.Stat(os.Getenv("PICKET_TEST_DEVICE"), &st))
		id := transport.DeviceOf(st.Rdev)
		if err := drain(host, id); !errors.Is(err, unix.EPERM) {
			t.Fatalf("inside the cgroup, draining gave %v", err)
		}
		must(t, drainAnywhere(host, id))
		return
	}
	if os.Getuid() != 0 && os.Getenv("CI") != "true" {
		t.Skip("it needs root")
	}
	top := filepath.Join(ownCgroupV2(t), "picket-test-"+rand.Text())
	container := filepath.Join(top, "container")
	must(t, os.MkdirAll(container, 0o755))
	t.Cleanup(func() { must(t, errors.Join(os.Remove(container), os.Remove(top))) })
	cgroup, err := os.Open(container)
	must(t, err)
	defer func() { _ = cgroup.Close() }()
	forbidDevices(t, cgroup)

	// This host's cgroups begin at the test's own.
	host := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(host, "sys/fs"), 0o755))
	for name, target := range map[string]string{"sys/fs/cgroup": top, "sys/dev": "/sys/dev", "dev": "/dev"} {
		must(t, os.Symlink(target, filepath.Join(host, name)))
	}
	inside := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	inside.Env = append(os.Environ(), "PICKET_TEST_HOST="+host, "PICKET_TEST_DEVICE="+loopDevice(t))
	inside.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd()), Unshareflags: unix.CLONE_NEWCGROUP}
	if out, err := inside.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ownCgroupV2(t *testing.T) string {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	_, path, _ := strings.Cut(string(own), "0::")
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(mount, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return filepath.Join(mount, strings.TrimSpace(path))
		}
	}
	t.Fatal("cgroup v2 is not mounted")
	return ""
}

func loopDevice(t *testing.T) string {
	t.Helper()
	disk := filepath.Join(t.TempDir(), "disk")
	must(t, os.WriteFile(disk, make([]byte, 1<<20), 0o600))
	out, err := exec.CommandContext(t.Context(), "losetup", "--find", "--show", disk).Output()
	must(t, err)
	device := strings.TrimSpace(string(out))
	t.Cleanup(func() { must(t, exec.Command("losetup", "--detach", device).Run()) })
	return device
}

// forbidDevices attaches a program that allows character devices, and no block device.
func forbidDevices(t *testing.T, cgroup *os.File) {
	t.Helper()
	// r0 = the kind of device, 1 for block and 2 for character; r0 >>= 1; r0 &= 1; exit.
	program := []uint64{0x1061, 1<<32 | 0x77, 1<<32 | 0x57, 0x95}
	license := []byte("Apache-2.0\x00")
	load := struct {
		kind, length     uint32
		program, license unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), unsafe.Pointer(&program[0]), unsafe.Pointer(&license[0])}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_LOAD, uintptr(unsafe.Pointer(&load)), unsafe.Sizeof(load))
	if errno != 0 {
		t.Fatalf("loading the program: %v", errno)
	}
	defer func() { _ = unix.Close(int(fd)) }()
	attach := [4]uint32{uint32(cgroup.Fd()), uint32(fd), unix.BPF_CGROUP_DEVICE}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_ATTACH, uintptr(unsafe.Pointer(&attach)), unsafe.Sizeof(attach)); errno != 0 {
		t.Fatalf("attaching the program: %v", errno)
	}
	runtime.KeepAlive(cgroup)
}
