package fence

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/runtime"
	"github.com/picket-dev/picket/test/sandbox"
)

func TestContainerd(t *testing.T) {
	for _, version := range []string{"packaged", "2.x"} {
		t.Run(version, func(t *testing.T) {
			n := newNode(t)
			bin := os.Getenv(containerd2Env)
			if bin == "" {
				sandbox.Lacks(t, "containerd: "+os.Getenv(fetchErrorEnv))
			}
			if version == "packaged" {
				path, err := exec.LookPath("containerd")
				must(t, err)
				bin = filepath.Dir(path)
			}
			testContainerd(n, bin)
		})
	}
}

func testContainerd(n *node, bin string) {
	// k3s's containerd runs nothing, so the first socket is the wrong one.
	n.containerd(bin, "/run/k3s/containerd/containerd.sock")
	d := n.containerd(bin, "/run/containerd/containerd.sock")
	sandboxes, attempt := map[*pod]string{}, uint32(0)
	start := func(p *pod, namespace, source string) (err error) {
		attempt++
		sandboxes[p], err = d.run(p, namespace, source, attempt)
		return err
	}
	plain, hung, late, own, static := n.pod(), n.pod(), n.pod(), n.pod(), n.pod()
	all := map[PodUID]Action{}
	n.Cleanup(func() { n.enforce(n.fence(), Order{Pods: all}) })
	for p, id := range map[*pod][2]string{
		plain: {"default", "api"}, hung: {"default", "api"}, late: {"default", "api"}, own: {"picket-system", "api"}, static: {"default", "file"},
	} {
		all[p.uid] = Kill
		must(n, start(p, id[0], id[1]))
	}

	n.cfg.RuntimeSocket = "/run/k3s/containerd/containerd.sock"
	if err := n.fence().Check(n.Context()); err == nil || !strings.Contains(err.Error(), "runs none of this node's pods") {
		n.Errorf("Check with the wrong socket: %v", err)
	}
	must(n, os.Symlink("/run", "/var/lib/link"))
	for _, n.cfg.RuntimeSocket = range []string{"/var/lib/link/containerd/containerd.sock", ""} {
		must(n, n.fence().Check(n.Context()))
	}
	checkFindsEverySocket(n, d.socket)
	f := n.fence()
	defer func() { must(n, f.Close()) }()
	n.await("the sandboxes are known", func() bool { id, _ := f.names.lookup(static.uid); return id.static })

	// A hung shim is a problem, and keeps nothing from being verified.
	var pid, shim int
	_, err := fmt.Sscan(hung.read("freezer", sandboxes[hung]+"/cgroup.procs"), &pid)
	must(n, err)
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must(n, err)
	_, err = fmt.Sscan(strings.Fields(string(stat))[3], &shim)
	must(n, err)
	must(n, unix.Kill(shim, unix.SIGSTOP))
	n.enforce(f, Order{Serial: 1, Pods: map[PodUID]Action{late.uid: Run}, Others: Kill})
	if r := n.awaitReport(f, "the shim is named", mentions(string(hung.uid)+": containerd has not reaped")); !r.Verified || len(r.Problems) != 1 {
		n.Errorf("with a hung shim: %+v", r)
	}
	must(n, unix.Kill(shim, unix.SIGCONT))
	if d.ready(sandboxes[plain]) || !d.ready(sandboxes[own]) || !d.ready(sandboxes[static]) {
		n.Error("the wrong pods were stopped")
	}

	// The kubelet's retry fails, and does not hang in the frozen cgroup.
	if start(plain, "default", "api") == nil {
		n.Error("a sandbox started in a held pod")
	}

	d.kill()
	n.enforce(f, Order{Serial: 2, Others: Kill})
	if r := n.awaitReport(f, "containerd is missed", mentions("does not answer")); !r.Verified {
		n.Errorf("with containerd dead: %+v", r)
	}
	d.start()
	n.awaitReport(f, "all is reaped", func(r Report) bool { return r.Verified && len(r.Problems) == 0 })

	n.enforce(f, Order{Serial: 3})
	must(n, start(plain, "default", "api"))
	if !d.ready(sandboxes[plain]) || !d.ready(sandboxes[own]) {
		n.Error("the pods do not run after the hold")
	}
}

// checkFindsEverySocket offers the pods' containerd at each distribution's path alone.
func checkFindsEverySocket(n *node, socket string) {
	for _, path := range []string{"/run/k3s/containerd/containerd.sock", "/run/k0s/containerd.sock", "/var/snap/microk8s/common/run/containerd.sock"} {
		root := "/var/lib/host-" + rand.Text()
		must(n, os.MkdirAll(filepath.Dir(root+path), 0o755))
		must(n, os.WriteFile(root+path, nil, 0o600))
		must(n, unix.Mount(socket, root+path, "", unix.MS_BIND, ""))
		session, err := runtime.Open(n.Context(), root, "", nil)
		must(n, err)
		if session.Close(); session.Socket != path || len(session.Containers) == 0 {
			n.Errorf("found %d containers at %s, want some at %s", len(session.Containers), session.Socket, path)
		}
	}
}
