package fence

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

// node is a host with one cgroup version and one driver's names.
type node struct {
	testing.TB
	v2, systemd bool
	prefix      string // a slice that the kubelet's tree lies under
	roots       []string
	cfg         Config
	clock       *process // a writer outside every pod
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachLayout runs a test on every cgroup version that the machine has.
func eachLayout(t *testing.T, test func(*node)) {
	if !sandbox.Inside() {
		sandbox.Lacks(t, "root")
	}
	for version, hierarchy := range map[string]string{"v1": "freezer", "v2": sandbox.V2} {
		for _, driver := range []string{"cgroupfs", "systemd"} {
			if exists(sandbox.ScratchDir + "/" + hierarchy) {
				t.Run(version+"/"+driver, func(t *testing.T) { test(newNodeOf(t, version == "v2", driver == "systemd")) })
			}
		}
	}
}

func newNode(t testing.TB) *node { return newNodeOf(t, !exists(sandbox.ScratchDir+"/freezer"), false) }

func newNodeOf(t testing.TB, v2, systemd bool) *node {
	if !sandbox.Inside() {
		sandbox.Lacks(t, "root")
	}
	n := &node{TB: t, v2: v2, systemd: systemd}
	n.cfg = Config{HostRoot: "/proc/1/root", RunDir: "/var/lib/run", OwnNamespace: "picket-system"}
	n.mount("tmpfs", "/var/lib", "tmpfs", 0)
	n.mount("tmpfs", "/var/log/pods", "tmpfs", 0)
	entries, err := os.ReadDir(sandbox.ScratchDir)
	must(t, err)
	for _, entry := range entries {
		if (entry.Name() == sandbox.V2) != v2 {
			continue
		}
		dir, target := filepath.Join(sandbox.ScratchDir, entry.Name(), rand.Text()), sandbox.CgroupRoot
		_ = sandbox.Write(filepath.Dir(dir)+"/cgroup.subtree_control", "+pids")
		must(t, os.Mkdir(dir, 0o755))
		t.Cleanup(func() { must(t, sandbox.RemoveCgroup(dir)) })
		if !v2 {
			target += "/" + entry.Name()
		}
		n.mount(dir, target, "", unix.MS_BIND)
		n.roots = append(n.roots, target)
	}
	n.clock = n.spawn("write", "", 0).release()
	return n
}

func (n *node) mount(source, target, kind string, flags uintptr) {
	n.Helper()
	must(n, sandbox.Mount(source, target, kind, flags))
	n.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
}

func (n *node) fence() *Fence {
	f, err := New(n.cfg)
	must(n, err)
	n.Cleanup(func() { must(n, f.Close()) })
	return f
}

func (n *node) await(what string, done func() bool) {
	n.Helper()
	if !poll(done) {
		n.Fatal("timed out waiting until " + what)
	}
}

func (n *node) awaitReport(f *Fence, what string, done func(Report) bool) Report {
	n.Helper()
	var r Report
	if !poll(func() bool { r = f.Report(); return done(r) }) {
		n.Fatalf("timed out waiting until %s: %+v", what, r)
	}
	return r
}

func (n *node) enforce(f *Fence, order Order) Report {
	n.Helper()
	f.Enforce(order)
	return n.awaitReport(f, "verified", func(r Report) bool { return r.Verified && r.Serial == order.Serial })
}

func mentions(text string) func(Report) bool {
	return func(r Report) bool {
		return slices.ContainsFunc(r.Problems, func(p string) bool { return strings.Contains(p, text) })
	}
}

func (n *node) mkCgroup(path string) {
	for _, dir := range n.roots {
		for name := range strings.SplitSeq(strings.Trim(path, "/"), "/") {
			_ = sandbox.Write(dir+"/cgroup.subtree_control", "+pids")
			dir += "/" + name
			must(n, os.MkdirAll(dir, 0o755))
		}
	}
}

func (n *node) join(path string, pid int) {
	n.mkCgroup(path)
	for _, root := range n.roots {
		must(n, sandbox.Write(root+path+"/cgroup.procs", strconv.Itoa(pid)))
	}
}

type pod struct {
	n    *node
	uid  PodUID
	path string
}

func newUID() PodUID {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return PodUID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
}

func (n *node) pod() *pod { return n.podAt(newUID(), "burstable") }

func (n *node) podAt(uid PodUID, qos string) *pod {
	p := &pod{n: n, uid: uid}
	slice := ""
	for _, name := range []string{n.prefix, "kubepods", qos, "pod" + string(uid)} {
		switch {
		case name == "":
		case n.systemd:
			slice += strings.ReplaceAll(name, "-", "_")
			p.path += "/" + slice + ".slice"
			slice += "-"
		default:
			p.path += "/" + name
		}
	}
	n.mkCgroup(p.path)
	return p
}

func (p *pod) nameAs(namespace string) *pod {
	must(p.n, os.Mkdir("/var/log/pods/"+namespace+"_name_"+string(p.uid), 0o755))
	return p
}

func (p *pod) file(controller, name string) string {
	if p.n.v2 {
		controller = ""
	}
	return filepath.Join(sandbox.CgroupRoot, controller, p.path, name)
}

func (p *pod) read(controller, name string) string {
	data, _ := os.ReadFile(p.file(controller, name))
	return strings.TrimSpace(string(data))
}

func (p *pod) frozen() bool {
	return p.read("freezer", "freezer.state") == "FROZEN" || strings.Contains(p.read("", "cgroup.events"), "frozen 1")
}

func (p *pod) add(w *process) *process {
	p.n.join(p.path+"/"+rand.Text(), w.cmd.Process.Pid)
	return w
}

func (p *pod) writer() *process { return p.add(p.n.spawn("write", "", 0)).release().awaitWrites(1) }

// process is a child that is not waited for until the test ends, like one whose
// shim hangs: when killed it stays a zombie.
type process struct {
	n     *node
	cmd   *exec.Cmd
	path  string
	start *os.File
}

func (n *node) spawn(role, path string, namespaces uintptr) *process {
	if path == "" {
		path = "/var/lib/" + rand.Text()
	}
	w := &process{n: n, path: path, cmd: exec.Command("/proc/self/exe", path)}
	w.cmd.Env = []string{roleEnv + "=" + role}
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	stdin, start, err := os.Pipe()
	must(n, err)
	w.cmd.Stdin, w.start = stdin, start
	ready, err := w.cmd.StdoutPipe()
	must(n, err)
	must(n, w.cmd.Start())
	n.Cleanup(func() {
		_ = w.cmd.Process.Kill()
		_ = sandbox.Write(sandbox.CgroupRoot+"/freezer/cgroup.procs", strconv.Itoa(w.cmd.Process.Pid))
		_, _, _ = w.cmd.Wait(), stdin.Close(), start.Close()
	})
	_, err = ready.Read(make([]byte, 1))
	must(n, err)
	return w
}

func (w *process) release() *process {
	_, err := w.start.WriteString("\n")
	must(w.n, err)
	return w
}

func (w *process) writes() int {
	info, err := os.Stat(w.path)
	if err != nil {
		return 0
	}
	return int(info.Size()) / len(dirtyMark)
}

func (w *process) awaitWrites(more int) *process {
	w.n.Helper()
	want := w.writes() + more
	w.n.await("the process writes", func() bool { return w.writes() >= want })
	return w
}

func (w *process) dead() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.cmd.Process.Pid))
	return strings.Contains(string(status), "(zombie)")
}

// assertStill fails if the process writes while one outside the pods writes 20 times.
func (w *process) assertStill() {
	w.n.Helper()
	before := w.writes()
	if w.n.clock.awaitWrites(20); w.writes() != before {
		w.n.Fatal("a stopped process wrote")
	}
}
