package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "uninstall", shape: uninstalled, run: func(e *env) { uninstallWhileFenced(e, false) }},
		scenario{name: "uninstall-isolated", shape: uninstalled, run: func(e *env) { uninstallWhileFenced(e, true) }, soak: true},
		scenario{name: "uninstall-orders", shape: uninstalled, run: uninstallInEachOrder, soak: true},
	)
}

func (e *env) installAfresh() {
	e.Helper()
	e.awaitNamespaceAtRest()
	e.ok(product.Install(e.ctx, e.Cluster, "fast"))
}

func (e *env) deleteManifest() {
	e.Helper()
	root, err := product.Root()
	e.ok(err)
	_, err = e.Kubectl(e.ctx, "delete", "--wait=false", "--ignore-not-found", "--filename", filepath.Join(root, product.ManifestFile))
	e.ok(err)
}

// holdWatch is for how long a fenced node is watched after an uninstall.
const holdWatch = 20 * time.Second

// The whole manifest is deleted while a node is fenced, so that no agent has the right to disarm.
// That node keeps its hold until it is cleaned up.
func uninstallWhileFenced(e *env, isolated bool) {
	e.installAfresh()
	victim := e.node(1)
	w := e.writers(
		lab.Writer{Name: "released", On: victim, Kind: lab.StatefulSet},
		lab.Writer{Name: "paused", On: victim, Kind: lab.StatefulSet, Labels: mode("pause")},
		lab.Writer{Name: "bare", On: victim, Kind: lab.BarePod, Labels: mode("pause")},
		lab.Writer{Name: "second", On: e.node(2)}, lab.Writer{Name: "third", On: e.node(3)},
	)
	e.untouched(w[3:]...)
	e.settled()
	if isolated {
		e.ok(e.Isolate(victim))
	} else {
		e.ok(e.Cut(victim, e.others(victim)...))
	}
	e.ordered(w[0])
	e.ordered(w[1])
	if out, code := e.picket("uninstall"); code != 1 || !strings.Contains(out, "are fenced") {
		e.Fatalf("picket uninstall exits with %d:\n%s", code, out)
	}

	e.step("kubectl delete")
	e.deleteManifest()
	e.awaitGone(e.others(victim)...)
	e.ok(e.Restore(e.ctx))
	e.step("the others are gone")
	// Once its agent's pod has gone too, the node has seen all that it ever will of the uninstall.
	e.awaitNamespaceAtRest()
	e.hold(holdWatch)
	if e.holds(victim) == nil {
		e.Fatal("a node that cannot know what was released has lifted its hold")
	}
	_, err := e.cleanupOn(victim, "--force")
	e.ok(err)
	e.awaitGone(victim)
	e.step("the hold is lifted")
	if write := e.awaitResumed(w[2]); write.By == w[2].First {
		e.Error("a paused process was thawed")
	}
	if !slices.ContainsFunc(e.object(victim).Spec.Taints, func(t corev1.Taint) bool { return t.Key == product.Taint }) {
		e.Error("no taint is left for picket uninstall to clear")
	}
	e.uninstallAll()
}

// One part goes well before the rest. The nodes keep their files from one install to the next.
func uninstallInEachOrder(e *env) {
	e.untouched(e.writersOn(e.Nodes()...)...)
	e.noEvents("Fenced", "Revoked")
	for _, first := range [][]string{
		{"rolebindings,serviceaccounts", "--selector=app.kubernetes.io/name=picket"},
		{"namespace", product.Namespace},
	} {
		e.installAfresh()
		e.settled()
		e.step("first: " + first[0])
		e.kubectl(append([]string{"delete", "--wait=false"}, first...)...)
		e.hold(verdictTime)
		e.deleteManifest()
		e.awaitGone(e.Nodes()...)
	}
	e.uninstallAll()
}

// holds objects to any hold, seal or other nftables table of picket's on the node.
func (e *env) holds(n *lab.Node) error {
	if err := e.seals(n); err != nil {
		return err
	}
	if tables, err := n.Run(e.ctx, "sh", "-c", listTables); err != nil || strings.Contains(tables, "picket") {
		return errors.Join(fmt.Errorf("its tables are %q", tables), err)
	}
	if n.Guest {
		const find = `grep -rlx --include=pids.max 0 /sys/fs/cgroup; grep -rlx --include=cgroup.freeze 1 /sys/fs/cgroup; true`
		if files, err := n.Run(e.ctx, "sh", "-c", find); err != nil || files != "" {
			return errors.Join(fmt.Errorf("these hold pods: %s", files), err)
		}
		return nil
	}
	held := map[string]string{"pids.max": "0", "freezer.state": "FROZEN", "cgroup.freeze": "1"}
	return filepath.WalkDir(n.Path("/sys/fs/cgroup")+"/", func(path string, entry fs.DirEntry, _ error) error {
		if value, ok := held[filepath.Base(path)]; ok && entry != nil {
			if content, _ := os.ReadFile(path); strings.TrimSpace(string(content)) == value {
				return fmt.Errorf("%s is %s", path, value)
			}
		}
		return nil
	})
}

func (e *env) gone(n *lab.Node) error {
	if left := append(picketsOn(n, "agent"), picketsOn(n, "guard")...); len(left) > 0 {
		return fmt.Errorf("there are %v", left)
	}
	if count, err := e.deadlines(n); err != nil || count > 0 {
		return errors.Join(errors.New("its kernel has a deadline"), err)
	}
	return e.holds(n)
}

func (e *env) awaitGone(nodes ...*lab.Node) {
	e.Helper()
	for _, n := range nodes {
		e.until("picket to leave "+n.Name, func() error { return e.gone(n) })
	}
}

// awaitNamespaceAtRest waits for an earlier deletion of picket's namespace.
func (e *env) awaitNamespaceAtRest() {
	e.Helper()
	e.until("picket's namespace to go", func() error {
		namespace, err := e.Client.CoreV1().Namespaces().Get(e.ctx, product.Namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		} else if err == nil && namespace.DeletionTimestamp != nil {
			return fmt.Errorf("its conditions are %v", namespace.Status.Conditions)
		}
		return err
	})
}
