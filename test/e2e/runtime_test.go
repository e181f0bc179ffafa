package e2e

import (
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() { register(scenario{name: "outside-cgroup", shape: five, run: outsideCgroup, soak: true}) }

// A RuntimeClass runs its pods outside their cgroups, beside one that does not. Then that is another node's default runtime.
func outsideCgroup(e *env) {
	victim, misconfigured := e.node(1), e.node(2)
	class := func(handler string) func(*corev1.PodTemplateSpec) {
		e.ok(e.Apply(e.ctx, []byte(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "`+handler+`"}, "handler": "`+handler+`"}`)))
		return func(pod *corev1.PodTemplateSpec) { pod.Spec.RuntimeClassName = &handler }
	}
	w := e.writers(
		lab.Writer{Name: "outside", On: victim, Kind: lab.StatefulSet, Mutate: class(lab.StrayRuntime)},
		lab.Writer{Name: "inside", On: victim, Kind: lab.StatefulSet, Mutate: class("runc")},
	)
	outside, inside := w[0], w[1]
	e.awaitUnfenceable("OutsideCgroup", outside)
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, inside))
	from := time.Now()
	e.unreleased(outside)
	e.ok(e.Isolate(victim))
	e.ordered(inside)
	e.awaitWarning(victim, "PodsKept", outside.First.Pod)
	e.healAndSettle()
	e.untouchedSince(from, outside)

	path := misconfigured.Path(lab.ContainerdConfig)
	config, err := os.ReadFile(path)
	e.ok(err)
	use := func(config string) {
		e.ok(os.WriteFile(path, []byte(config), 0o644))
		e.ok(misconfigured.Restart(lab.Containerd))
	}
	use(strings.Replace(string(config), `default_runtime_name = "runc"`, `default_runtime_name = "`+lab.StrayRuntime+`"`, 1))
	stray := e.writer(lab.Writer{Name: "stray", On: misconfigured})
	e.awaitStatus("the node disarmed", says("OutsideCgroup", stray.First.PodUID), misconfigured)
	e.comesToShow(e.asAdmin("doctor"), 1, `agents +failed +node-2: its container runtime runs pods outside`, `SystemdCgroup`)
	use(string(config))
	e.kubectl("delete", "deployment", "--namespace", e.ns.Name, stray.Name)
}
