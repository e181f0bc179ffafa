package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/host"
)

// systemdCgroup is the top of systemd's own tree. The lab's other processes stay outside it.
const systemdCgroup = "init"

// machineCapabilities act on the whole machine, whatever the namespace.
var machineCapabilities = []uintptr{
	unix.CAP_SYS_MODULE, unix.CAP_SYS_TIME, unix.CAP_SYS_BOOT, unix.CAP_SYS_RAWIO, unix.CAP_SYSLOG, unix.CAP_WAKE_ALARM,
	unix.CAP_AUDIT_WRITE, unix.CAP_AUDIT_CONTROL, unix.CAP_MAC_ADMIN, unix.CAP_MKNOD,
}

// becomeSystemd hands PID 1 over, once systemd can change nothing of the machine's.
func becomeSystemd(spec host.Spec, own host.Cgroup) error {
	var m mounter
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.mountOverlays(spec)
	m.mountDevices()
	console := m.mountConsole()
	// The network's settings are the host's own. The others are the kernel's.
	m.mount("/proc/sys/net", "/proc/sys/net", "", unix.MS_BIND, "")
	m.mount("/proc/sys", "/proc/sys", "", unix.MS_BIND|unix.MS_REC, "")
	// With nowhere to mount another hierarchy, systemd keeps to those in which the host
	// has a cgroup of its own. In any other it would use the machine's top.
	readOnly := []string{"/proc/sys", "/sys"}
	if !own.V2() {
		readOnly = append(readOnly, cgroupRoot)
	}
	for _, dir := range readOnly {
		m.mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	m.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	for _, capability := range machineCapabilities {
		m.do(func() error { return unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) })
	}
	m.do(func() error {
		lifeline := exec.Command("/proc/self/exe", append([]string{"lifeline", spec.Name}, own.Dirs()...)...)
		lifeline.Stdin, lifeline.ExtraFiles = os.Stdin, []*os.File{console}
		return lifeline.Start()
	})
	tree := own.Child(systemdCgroup)
	m.do(tree.Make)
	m.do(func() error { return join(tree.Dirs()) })
	if m.err != nil {
		return m.err
	}
	fmt.Println("up")
	const program = "/usr/lib/systemd/systemd"
	return unix.Exec(program, []string{program, "--unit=multi-user.target", "--log-target=console", "--log-color=no", "--show-status=no", "--dump-core=no"}, []string{
		"container=lab", "SYSTEMD_PROC_CMDLINE=systemd.legacy_systemd_cgroup_controller=1",
		"SYSTEMD_UNIT_PATH=/etc/systemd/system:/usr/lib/systemd/system",
		"SYSTEMD_GENERATOR_PATH=/nonexistent", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent",
	})
}

// mountOverlays sends what the host writes outside /var/lib and /var/log to its own
// disk too, and leaves it no unit but those that are put there.
func (m *mounter) mountOverlays(spec host.Spec) {
	for _, dir := range []string{"/usr", "/etc", "/tmp", "/var/tmp"} {
		upper, work := spec.Disk+dir, spec.Disk+"/work"+dir
		m.do(func() error {
			lower, err := os.Stat(dir)
			if err != nil {
				return err
			}
			return errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755), os.Chmod(upper, lower.Mode()))
		})
		m.mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work))
	}
	for from, dir := range map[string]string{host.UnitDir: "/usr/lib/systemd/system", "/systemd": "/etc/systemd"} {
		m.do(func() error { return errors.Join(os.MkdirAll(spec.Disk+from, 0o755), os.MkdirAll(dir, 0o755)) })
		m.mount(spec.Disk+from, dir, "", unix.MS_BIND, "")
	}
}

// mountDevices leaves the host only the devices that reach no hardware.
func (m *mounter) mountDevices() {
	const dev = "/run/dev"
	m.do(func() error { return os.Mkdir(dev, 0o755) })
	m.mount("tmpfs", dev, "tmpfs", 0, "mode=755")
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		m.do(func() error { return os.WriteFile(filepath.Join(dev, name), nil, 0o644) })
		m.mount("/dev/"+name, filepath.Join(dev, name), "", unix.MS_BIND, "")
	}
	m.mount(dev, "/dev", "", unix.MS_BIND|unix.MS_REC, "")
	m.do(func() error {
		// The kubelet only needs to open kmsg.
		return errors.Join(unix.Unmount(dev, unix.MNT_DETACH), os.WriteFile("/dev/kmsg", nil, 0o644), os.Mkdir("/dev/pts", 0o755), os.Symlink("pts/ptmx", "/dev/ptmx"))
	})
	m.mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666")
}

// mountConsole returns the other end of the terminal that systemd logs to.
func (m *mounter) mountConsole() (console *os.File) {
	var number int
	m.do(func() (err error) {
		if console, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
			return err
		}
		number, err = unix.IoctlGetInt(int(console.Fd()), unix.TIOCGPTN)
		return errors.Join(err, unix.IoctlSetPointerInt(int(console.Fd()), unix.TIOCSPTLCK, 0), os.WriteFile("/dev/console", nil, 0o600))
	})
	m.mount("/dev/pts/"+strconv.Itoa(number), "/dev/console", "", unix.MS_BIND, "")
	return console
}

// lifeline keeps systemd's log, and ends the host when the lab ends, as nodeinit
// does where it stays PID 1.
func lifeline(name string, cgroups []string) error {
	// Anywhere else, the signals below would hit the machine itself.
	if hostname, _ := os.Hostname(); hostname != name || os.Getppid() != 1 {
		return errors.New("lifeline runs only in a lab host")
	}
	log, err := os.OpenFile("/var/log/systemd.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	// While nobody has a terminal open, reading its other end fails.
	if _, err := unix.Open("/dev/console", unix.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	go func() { _, _ = io.Copy(log, os.NewFile(3, "console")) }()

	_, _ = io.Copy(io.Discard, os.Stdin)
	// systemd writes this once it handles signals.
	for ; ; time.Sleep(50 * time.Millisecond) {
		if container, _ := os.ReadFile("/run/systemd/container"); strings.TrimSpace(string(container)) == "lab" {
			break
		}
	}
	_ = unix.Kill(-1, unix.SIGKILL)
	for _, dir := range cgroups {
		host.Cgroup{{Controllers: filepath.Base(dir), Dir: dir}}.Thaw()
	}
	// PID 1 takes only the signals that it handles. On this one, in a container, it exits.
	return unix.Kill(1, unix.SIGABRT)
}
