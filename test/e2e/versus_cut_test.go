package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// hostClient starts a client in no pod. A blocked one asks once, and then waits in a read.
func (v versus) hostClient(n *lab.Node, name, target string, blocked bool) *lab.Workload {
	v.Helper()
	args := []string{"client", "-target=" + target}
	if blocked {
		args = append(args, "-pause=24h")
	}
	return v.onHost(n, name, args...)
}

// outsider starts a client on the host that is no node, which calls through a node's NodePort.
func (v versus) outsider(w *lab.Workload, through *lab.Node, blocked bool) *lab.Workload {
	v.Helper()
	target, err := v.ns.NodePort(v.ctx, w, through)
	v.ok(err)
	return v.hostClient(v.Node(lab.ControlPlane), w.Name+"-through-"+through.Name, target, blocked)
}

// A node is cut off just long enough to fence. One pod has the default mode, and one asks to be killed.
func (v versus) blip() {
	victim, healthy := v.node(3), v.node(4)
	w := v.writers(lab.Writer{Name: "paused", On: victim}, lab.Writer{Name: "killed", On: victim, Labels: mode("fence")})
	paused, killed := w[0], w[1]
	clientsOf := func(w *lab.Workload, blocked bool) []*lab.Workload {
		return []*lab.Workload{
			v.client(lab.Client{Name: w.Name + "-from-pod", On: healthy, Of: w, Blocked: blocked}),
			v.hostClient(healthy, w.Name+"-from-host", w.Service, blocked),
			v.outsider(w, victim, blocked),
			v.outsider(w, healthy, blocked),
		}
	}
	talking, waiting := clientsOf(paused, false), clientsOf(killed, true)
	v.unreleased(w...)
	if !v.withPicket {
		v.untouched(w...)
		v.ok(v.Isolate(victim))
		v.hold(term + time.Second)
		v.ok(v.HealAll())
		v.sameConnection(talking...)
		v.stillWaiting(waiting...)
		return
	}
	v.noEvents("Revoked")
	restoreMargin := v.lengthenMargin()

	v.ok(v.Isolate(victim))
	var fenced time.Time
	v.until("the fence", func() error {
		last, _ := v.witness(paused).Last()
		if fenced = last.Time; time.Since(fenced) < 500*time.Millisecond {
			return errors.New("the first pod is writing")
		}
		if slices.ContainsFunc(inPod(victim, killed), func(p lab.Process) bool { return slices.Contains(p.Args, "write") }) {
			return errors.New("the second pod has its process")
		}
		return nil
	})
	v.ok(v.HealAll())
	healed := time.Now()
	v.within(2*time.Second, "healing after the fence", fenced, healed)

	v.sameProcess(paused)
	v.sameConnection(talking...)
	restarted := v.awaitResumed(killed).By
	if restarted == killed.First {
		v.Errorf("%s runs on, want it killed", restarted)
	}
	for _, client := range waiting {
		v.within(aMoment, "an error for "+client.Name, healed, v.awaitReset(client))
		v.awaitServedBy(client, restarted)
	}
	// What resets the killed pod's clients must spare the others.
	v.finally(func() { v.sameConnection(talking...) })
	restoreMargin()
}

// stillWaiting demands that clients which wait in a read have got no error.
func (v versus) stillWaiting(clients ...*lab.Workload) {
	v.Helper()
	for _, client := range clients {
		if resets := v.witness(client).Only(witness.Reset); len(resets) > 0 {
			v.Errorf("%s got an error: %s", client.Name, resets[0].Detail)
		}
	}
}

// replaced waits for the first write of the next pod of a writer whose node is cut off.
// With picket the move must be ordered. Kubernetes alone makes it once it has noticed the node.
func (v versus) replaced(w *lab.Workload) witness.Record {
	v.Helper()
	if v.withPicket {
		return v.ordered(w).FirstNew
	}
	first, err := w.AwaitReplacement(v.ctx)
	v.ok(err)
	v.step("a second copy of " + w.Name + " runs")
	return first
}

// A client outside the cluster waits in a read, through the NodePort of a node that stays well.
func (v versus) outsideClient() {
	victim := v.node(5)
	writer := v.writer(lab.Writer{Name: "writer", On: victim, Toleration: shortToleration})
	client := v.outsider(writer, v.node(1), true)
	deletion := v.followDeletion(writer)

	v.ok(v.Isolate(victim))
	successor := v.replaced(writer).By
	if !v.withPicket {
		v.hold(aMoment)
		v.stillWaiting(client)
		v.step("the client still waits")
		return
	}
	_, released := deletion()
	v.within(2*time.Second, "an error after the release", released, v.awaitReset(client))
	v.awaitServedBy(client, successor)
}

// A host-network pod adds an address to its node, which has further ones of its own.
func (v versus) virtualIP() {
	victim := v.node(4)
	virtual := lab.SpareAddress(0)
	own := []netip.Prefix{netip.PrefixFrom(lab.SpareAddress(1), 24), netip.PrefixFrom(lab.SpareAddress(2), 24)}
	v.ok(victim.AddAddress(own[0]))
	writer := v.writer(lab.Writer{Name: "writer", On: victim, Toleration: shortToleration, Mutate: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.HostNetwork = true
		container := &pod.Spec.Containers[0]
		container.Args = append(container.Args, "-address="+netip.PrefixFrom(virtual, 32).String())
		container.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}}
	}})
	v.ok(victim.AddAddress(own[1]))
	answers := func(when string, addr netip.Addr, want ...string) {
		v.Helper()
		got, err := v.WhoHas(addr)
		v.ok(err)
		if slices.Sort(want); !slices.Equal(got, want) {
			v.Errorf("%s, %v answer for %s, want %v", when, got, addr, want)
		}
	}
	check := func(when string, holders ...string) {
		v.Helper()
		answers(when, virtual, holders...)
		for _, addr := range []netip.Addr{victim.IP(), own[0].Addr(), own[1].Addr()} {
			answers(when, addr, victim.Name)
		}
	}
	check("before the cut", victim.Name)

	v.ok(v.Isolate(victim))
	first := v.replaced(writer)
	successor := first.By.Node
	if v.withPicket {
		// The lab's cuts let ARP pass. The old node yields only once it has heard its rival twice.
		v.until("the old node to yield", func() error {
			got, err := v.WhoHas(virtual)
			if err == nil && slices.Contains(got, victim.Name) {
				return fmt.Errorf("%v answer", got)
			}
			return err
		})
		v.within(time.Second, "yielding the address", first.Time, time.Now())
		check("during the cut", successor)
	} else {
		check("during the cut", successor, victim.Name)
		v.ok(v.Restore(v.ctx))
		// The kubelet asks the old pod to end, and that gives its address up.
		v.until("the old pod to end", func() error {
			if left := inPod(victim, writer); len(left) > 0 {
				return fmt.Errorf("it has %v", left)
			}
			return nil
		})
	}
	v.finally(func() {
		check("once the node is back", successor)
		v.ok(errors.Join(victim.RemoveAddress(own[0]), victim.RemoveAddress(own[1])))
	})
}

const localClaim = `apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 16Mi}
  claimRef: {namespace: %[1]s, name: local}
  local: {path: %[2]s}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[3]s]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: %[1]s, name: local}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 16Mi}}
  volumeName: %[1]s
`

// Two pods cannot leave a node, which is cut off until they are marked not ready, and for at least that long.
func (v versus) localVolume(atLeast time.Duration) {
	victim, dir := v.node(2), "/var/lib/"+v.ns.Name
	v.ok(os.Mkdir(victim.Path(dir), 0o755))
	v.ok(v.Apply(v.ctx, fmt.Appendf(nil, localClaim, v.ns.Name, dir, victim.Name)))
	v.finally(func() { v.ok(v.Client.CoreV1().PersistentVolumes().Delete(v.ctx, v.ns.Name, metav1.DeleteOptions{})) })
	labels := map[string]string{"tied": "true"}
	w := v.writers(
		lab.Writer{Name: "stored", Kind: lab.StatefulSet, Labels: labels, Mutate: withVolume(claimed("local"), "-data=/data")},
		lab.Writer{Name: "pinned", Labels: labels, Mutate: func(pod *corev1.PodTemplateSpec) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: victim.Name}
		}},
	)
	awaitReady := func() {
		v.Helper()
		_, err := v.WaitPods(v.ctx, v.ns.Name, "tied", len(w))
		v.ok(err)
	}
	notReady := func() error {
		for _, writer := range w {
			if pod := v.firstPod(writer); pod == nil {
				return lab.Fatal(fmt.Errorf("%s was deleted", writer.First.Pod))
			} else if v.hasCondition(pod, corev1.PodReady) {
				return fmt.Errorf("%s is ready", pod.Name)
			}
		}
		return nil
	}
	awaitReady()
	v.unreleased(w...)
	if v.withPicket {
		// A Lease says what its node can do about a new pod's volume from the next write on.
		v.awaitRenewed(product.Namespace, time.Now(), victim)
	} else {
		v.untouched(w...)
	}

	cut := time.Now()
	v.ok(v.Isolate(victim))
	v.until("both pods to be marked not ready", notReady)
	marked := time.Now()
	v.step("both are not ready")
	v.hold(max(term, time.Until(cut.Add(atLeast))))
	v.ok(notReady())
	v.ok(v.Restore(v.ctx))
	awaitReady()
	if !v.withPicket {
		return
	}
	v.within(verdictTime, "marking both not ready", cut, marked)
	for _, writer := range w {
		if v.awaitResumed(writer).By == writer.First {
			v.Errorf("%s was thawed, want it restarted", writer.First)
		}
		v.finally(func() {
			if late := v.witness(writer).Since(marked).Where(func(r witness.Record) bool { return r.By == writer.First }); len(late) > 0 {
				v.Errorf("%s wrote %s after it was marked not ready", writer.First, late[0].Time.Sub(marked))
			}
		})
	}
}

// A pod that is replaced has a finalizer, which nothing removes.
func (v versus) finalizer() {
	const name = "lab.example/keep"
	victim, pods := v.node(3), v.Client.CoreV1().Pods(v.ns.Name)
	writer := v.writer(lab.Writer{Name: "writer", On: victim, Toleration: shortToleration})
	setFinalizers := func(list string) {
		v.Helper()
		_, err := pods.Patch(v.ctx, writer.First.Pod, types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`), metav1.PatchOptions{})
		v.ok(err)
	}
	setFinalizers(`["` + name + `"]`)
	nodes := v.follow(v.Client.CoreV1().Nodes().Watch, "metadata.name="+victim.Name)

	v.ok(v.Isolate(victim))
	v.replaced(writer)
	v.ok(v.Restore(v.ctx))
	if v.withPicket {
		v.settled()
		v.expectEvents(victim, "Readmitted")
		v.until("the pod and its finalizer to be named", func() error {
			said := v.eventMessages("reason=FinalizerWaits")
			if len(said) == 0 {
				return errors.New("there is no Event FinalizerWaits")
			}
			for _, r := range nodes() {
				if node, ok := r.Object.(*corev1.Node); ok {
					for _, c := range node.Status.Conditions {
						if c.Type == "Partitioned" {
							said = append(said, c.Message)
						}
					}
				}
			}
			if !slices.ContainsFunc(said, func(text string) bool {
				return strings.Contains(text, writer.First.Pod) && strings.Contains(text, name)
			}) {
				return fmt.Errorf("the Events and the condition say %q", slices.Compact(said))
			}
			return nil
		})
	}
	if taints := v.object(victim).Spec.Taints; len(taints) > 0 {
		v.Errorf("%s has the taints %v", victim.Name, taints)
	}
	pod, err := pods.Get(v.ctx, writer.First.Pod, metav1.GetOptions{})
	v.ok(err)
	if pod.DeletionTimestamp == nil || !slices.Contains(pod.Finalizers, name) {
		v.Errorf("the pod was deleted at %v, and has the finalizers %v", pod.DeletionTimestamp, pod.Finalizers)
	}
	v.step("the node takes pods again, and the old pod waits for its finalizer")
	setFinalizers("null")
}

// Four nodes of five fence in turn, and are well again.
func (v versus) holdDowns() {
	// The first hold-down is as long as grace, so none runs out during the scenario.
	restoreGrace := v.retime("grace", 10*time.Minute, grace)
	// One controller stays in touch throughout.
	fenced := v.others(v.controllerNodes()[0])
	var specs []lab.Writer
	for _, n := range fenced {
		specs = append(specs, lab.Writer{Name: "on-" + n.Name, On: n, Kind: lab.BarePod})
	}
	for i, writer := range v.writers(specs...) {
		n := fenced[i]
		v.ok(v.Isolate(n))
		v.awaitStopped(writer)
		v.awaitPartitioned(n, "Isolated")
		v.ok(v.Restore(v.ctx))
		v.awaitResumed(writer)
		v.awaitRenewed(product.Namespace, time.Now(), n)
		v.awaitRecord(n, "well after a fence", func(r leaseRecord) bool { return r.State == "armed" && r.Settling == "" && r.Fences > 0 })
		v.step(n.Name + " has fenced, and is well")
	}
	well := time.Now()
	v.until("hold-downs to taint some nodes, and fewer than half", func() error {
		tainted := slices.DeleteFunc(v.Nodes(), func(n *lab.Node) bool { return !v.tainted(v.object(n)) })
		if len(tainted) == 0 || 2*len(tainted) >= len(v.Nodes()) {
			return fmt.Errorf("%d are tainted", len(tainted))
		}
		return nil
	})
	v.within(verdictTime, "lifting the taints over that bound", well, time.Now())

	// These ask for the same host port, so each needs a node to itself.
	specs = nil
	for i := range v.Nodes() {
		specs = append(specs, lab.Writer{Name: fmt.Sprint("apart-", i), Mutate: func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 7000, HostPort: 7100}}
		}})
	}
	asked := time.Now()
	used := map[string]bool{}
	for _, w := range v.writers(specs...) {
		used[w.First.Node] = true
	}
	v.within(30*time.Second, "finding room for a pod on every node", asked, time.Now())
	if len(used) != len(specs) {
		v.Errorf("the pods run on %v, want one on each node", used)
	}
	restoreGrace()
}
