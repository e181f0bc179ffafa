package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/host"
)

const cgroupRoot = "/sys/fs/cgroup"

// mounter stops at its first error.
type mounter struct{ err error }

func (m *mounter) mount(source, target, fstype string, flags uintptr, data string) {
	if m.err != nil {
		return
	}
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		m.err = fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
}

func (m *mounter) do(f func() error) {
	if m.err == nil {
		m.err = f()
	}
}

// mountAll gives the host its own view of the machine, and returns its cgroup as it sees it.
func mountAll(spec host.Spec) (host.Cgroup, error) {
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.mount("proc", "/proc", "proc", 0, "")
	m.mount("sysfs", "/sys", "sysfs", 0, "")
	m.mount("tmpfs", "/run", "tmpfs", 0, "mode=755")
	for _, dir := range []string{"/var/lib", "/var/log"} {
		m.do(func() error { return os.MkdirAll(spec.Disk+dir, 0o755) })
		m.mount(spec.Disk+dir, dir, "", unix.MS_BIND, "")
	}

	// The kubelet would set these for the whole machine unless it finds them so.
	for name, value := range map[string]string{
		"vm/overcommit_memory":      "1",
		"vm/panic_on_oom":           "0",
		"kernel/panic":              "10",
		"kernel/panic_on_oops":      "1",
		"kernel/keys/root_maxkeys":  "1000000",
		"kernel/keys/root_maxbytes": "25000000",
		"kernel/random/boot_id":     spec.BootID,
	} {
		file := "/run/sysctl-" + filepath.Base(name)
		m.do(func() error { return os.WriteFile(file, []byte(value+"\n"), 0o644) })
		m.mount(file, "/proc/sys/"+name, "", unix.MS_BIND, "")
	}

	var own host.Cgroup
	if spec.Cgroup.V2() {
		// Mounted from inside a cgroup namespace, this leaves the machine's options alone.
		m.mount("cgroup2", cgroupRoot, "cgroup2", 0, "")
		own = host.Cgroup{{Dir: cgroupRoot}}
	} else {
		m.mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755")
		for _, h := range spec.Cgroup {
			own = append(own, m.mountV1(h.Controllers))
		}
	}
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return own, m.err
}

func (m *mounter) mountV1(controllers string) host.Hierarchy {
	if dir := cgroupRoot + "/unified"; controllers == "" {
		m.do(func() error { return os.Mkdir(dir, 0o755) })
		m.mount("cgroup2", dir, "cgroup2", 0, "")
		return host.Hierarchy{Dir: dir}
	}
	name, named := strings.CutPrefix(controllers, "name=")
	dir, options := filepath.Join(cgroupRoot, name), controllers
	if named {
		options = "none," + options
	}
	m.do(func() error { return os.Mkdir(dir, 0o755) })
	m.mount("cgroup", dir, "cgroup", 0, options)
	if parts := strings.Split(name, ","); len(parts) > 1 {
		for _, part := range parts {
			m.do(func() error { return os.Symlink(name, filepath.Join(cgroupRoot, part)) })
		}
	}
	return host.Hierarchy{Controllers: controllers, Dir: dir}
}
