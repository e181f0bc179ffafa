package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// sick runs containerd 2.x. Of its five nodes two can fail at once, each in its
// own way, and still be released.
var sick = &shape{name: "sick", config: lab.Config{Nodes: 5, EagerKubelets: true}, build: buildContainerd2, settled: (*env).settled, install: func(e *env) {
	dir, err := programs.Containerd2(e.ctx)
	e.ok(err)
	e.ok(e.UseContainerd(e.ctx, dir))
	five.install(e)
	for _, n := range e.Nodes() {
		e.until(n.Name+" to report containerd 2.x", func() error {
			if runtime := e.object(n).Status.NodeInfo.ContainerRuntimeVersion; !strings.HasPrefix(runtime, "containerd://2.") {
				return fmt.Errorf("it reports %s", runtime)
			}
			return nil
		})
	}
}}

func buildContainerd2(ctx context.Context) error {
	_, err := programs.Containerd2(ctx)
	return err
}

// The order spreads fences over the nodes, since each doubles a node's hold-down.
func init() {
	register(
		// This one is first: a guard stays for ten minutes to hold a released pod.
		scenario{name: "dry-run", shape: sick, run: dryRun},
		scenario{name: "agent-hung", shape: sick, run: agentHung},
		scenario{name: "host-network", shape: sick, run: hostNetwork},
		scenario{name: "late-starter", shape: sick, run: lateStarter},
		scenario{name: "agent-replaced", shape: sick, run: agentReplaced},
		scenario{name: "cannot-fence", shape: sick, run: cannotFence},
		scenario{name: "reboot", shape: sick, run: reboot},
		scenario{name: "bad-config", shape: sick, run: badConfig},
		scenario{name: "runtime-down", shape: sick, run: runtimeDown, soak: true},
		scenario{name: "unkillable", shape: sick, run: unkillable},
		scenario{name: "agent-crash", shape: sick, run: agentCrash},
		scenario{name: "dirty-volume", shape: sick, run: dirtyVolume, soak: true, spoils: true},
		scenario{name: "dual-stack", shape: five, run: dualStack, soak: true},
	)
}

func dualStack(e *env) { loseAPI(e, e.node(2), lab.Writer{IPv6: true}, lab.Client{UDP: true}) }

// picketsOn lists the node's processes of one subcommand. A stand-in is an "agent".
func picketsOn(n *lab.Node, subcommand string) []lab.Process {
	return slices.DeleteFunc(n.Processes(), func(p lab.Process) bool {
		return len(p.Args) < 2 || filepath.Base(p.Args[0]) != "picket" || p.Args[1] != subcommand
	})
}

// solePicket waits until the node has exactly one such process.
func (e *env) solePicket(n *lab.Node, subcommand string) (sole lab.Process) {
	e.Helper()
	e.until("one "+subcommand+" on "+n.Name, func() error {
		all := picketsOn(n, subcommand)
		if len(all) != 1 {
			return fmt.Errorf("it has %v", all)
		}
		sole = all[0]
		return nil
	})
	return sole
}

// inPod lists the node's processes in the workload's first pod.
func inPod(n *lab.Node, w *lab.Workload) []lab.Process {
	return slices.DeleteFunc(n.Processes(), func(p lab.Process) bool { return !strings.Contains(p.Cgroup, w.First.PodUID) })
}

// suspend stops a process, and returns the function that continues it.
func (e *env) suspend(n *lab.Node, pid int) (resume func()) {
	e.Helper()
	e.ok(n.Signal(pid, syscall.SIGSTOP))
	return func() { e.ok(n.Signal(pid, syscall.SIGCONT)) }
}

func (e *env) parentOf(pid int) int {
	e.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	e.ok(err)
	parent, err := strconv.Atoi(strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[1])
	e.ok(err)
	return parent
}

// awaitInFile waits until one of the node's files contains the text.
func (e *env) awaitInFile(n *lab.Node, path, text string) {
	e.Helper()
	e.until(fmt.Sprintf("%q in %s on %s", text, path, n.Name), func() error {
		content, err := os.ReadFile(n.Path(path))
		if err == nil && !strings.Contains(string(content), text) {
			err = fmt.Errorf("it ends in %q", content[max(0, len(content)-300):])
		}
		return err
	})
}

// agentPodOn returns the node's one agent pod.
func (e *env) agentPodOn(n *lab.Node) (pod corev1.Pod) {
	e.Helper()
	e.until("the agent's pod on "+n.Name, func() error {
		list, err := e.Client.CoreV1().Pods(product.Namespace).List(e.ctx, metav1.ListOptions{LabelSelector: product.Agents, FieldSelector: "spec.nodeName=" + n.Name})
		if err != nil {
			return err
		}
		if len(list.Items) != 1 {
			return fmt.Errorf("there are %d", len(list.Items))
		}
		pod = list.Items[0]
		return nil
	})
	return pod
}

// renewAgents deletes the nodes' agent pods, and waits until only new pods' agents run.
func (e *env) renewAgents(nodes ...*lab.Node) {
	e.Helper()
	old := map[*lab.Node]string{}
	for _, n := range nodes {
		pod := e.agentPodOn(n)
		old[n] = "--pod-uid=" + string(pod.UID)
		e.ok(e.Client.CoreV1().Pods(pod.Namespace).Delete(e.ctx, pod.Name, metav1.DeleteOptions{}))
	}
	for _, n := range nodes {
		e.until("a new agent on "+n.Name, func() error {
			if agents := picketsOn(n, "agent"); len(agents) != 1 || slices.Contains(agents[0].Args, old[n]) {
				return fmt.Errorf("it has %v", agents)
			}
			return nil
		})
	}
}

// awaitRelease waits until the workload's first pod is gone from the API.
func (e *env) awaitRelease(w *lab.Workload) {
	e.Helper()
	e.until("the release of "+w.Name, func() error {
		if e.firstPod(w) != nil {
			return fmt.Errorf("%s is still there", w.First.Pod)
		}
		return nil
	})
}

func inState(state string) func(product.NodeStatus) bool {
	return func(s product.NodeStatus) bool { return s.State == state }
}

// withVolume mounts a volume at /data, and adds arguments to the writer.
func withVolume(source corev1.VolumeSource, args ...string) func(*corev1.PodTemplateSpec) {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: source})
		container := &pod.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/data"})
		container.Args = append(container.Args, args...)
	}
}

func hostFolder(path string) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}
}

// podCgroupFile returns a control file of the workload's first pod, as the node names it.
func podCgroupFile(n *lab.Node, w *lab.Workload, controller, file string) string {
	root := filepath.Join("/sys/fs/cgroup", controller)
	if _, err := os.Stat(n.Path(root)); err != nil {
		root = "/sys/fs/cgroup"
	}
	return filepath.Join(root, "kubepods/besteffort/pod"+w.First.PodUID, file)
}
