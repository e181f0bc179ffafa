package e2e

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// cutEverything takes every link away for that long, calls meanwhile if it is set, and waits for the
// kubelets to return. With picket the writer must stop, and write again soon after the heal.
// Without picket it must not notice. The result demands that no taint or hold-down came of it.
func (v versus) cutEverything(length time.Duration, writer *lab.Workload, meanwhile func()) (leftNoMark func()) {
	v.Helper()
	anyRecord := func(leaseRecord) bool { return true }
	fences := map[*lab.Node]int{}
	if v.withPicket {
		// Earlier scenarios may have left a count, which must not grow.
		for _, n := range v.Nodes() {
			fences[n] = v.awaitRecord(n, "known", anyRecord).Fences
		}
	}
	nodes := v.follow(v.Client.CoreV1().Nodes().Watch, "")

	v.step(fmt.Sprint("every link is away for ", length))
	cut := time.Now()
	v.ok(v.Isolate(v.Hosts()...))
	if v.withPicket {
		v.awaitStopped(writer)
	} else {
		v.hold(term + maxSilence)
	}
	if meanwhile != nil {
		meanwhile()
	}
	v.hold(time.Until(cut.Add(length)))
	healed := time.Now()
	v.ok(v.HealAll())

	write, err := writer.Await(v.ctx, "a write after the heal", func(r witness.Record) bool { return r.Time.After(healed) })
	v.ok(err)
	v.within(aMoment, "writing again after the heal", healed, write.Time)
	v.awaitRenewed(corev1.NamespaceNodeLease, healed, v.Nodes()...)
	v.ok(v.WaitReady(v.ctx))
	v.step("every kubelet is back")
	if !v.withPicket {
		v.untouchedSince(cut, writer)
		return func() {}
	}
	v.awaitRenewed(product.Namespace, healed, v.Nodes()...)
	return func() {
		v.Helper()
		v.settled()
		v.awaitRenewed(product.Namespace, time.Now(), v.Nodes()...)
		for n, before := range fences {
			if after := v.awaitRecord(n, "known", anyRecord).Fences; after > before {
				v.Errorf("the Lease of %s counts %d fences, and counted %d before", n.Name, after, before)
			}
		}
		for _, r := range nodes() {
			if node, ok := r.Object.(*corev1.Node); ok && v.tainted(node) {
				v.Errorf("%s was tainted %s after the heal", node.Name, r.seen.Sub(healed).Round(time.Millisecond))
				break
			}
		}
	}
}

// The switch reboots, once for each length. Two pods have unflushed pages for a
// network volume, and one of them has Kubernetes' default liveness probe.
func (v versus) switchReboot(lengths ...time.Duration) {
	const pauseLimit = 19 * time.Second
	storage := v.storage()
	onVolume := func(name string) func(*corev1.PodTemplateSpec) {
		v.ok(storage.Provision(v.ctx, v.ns.Name, labcsi.Volume{Name: name, Transport: labcsi.NBDFuse{}}))
		return withVolume(claimed(name), "-data=/data", "-busy=/data")
	}
	probedVolume := onVolume("probed")
	w := v.writers(
		lab.Writer{Name: "writer", On: v.node(1)},
		lab.Writer{Name: "stored", On: v.node(2), Kind: lab.StatefulSet, Mutate: onVolume("stored")},
		lab.Writer{Name: "probed", On: v.node(3), Kind: lab.StatefulSet, Mutate: func(pod *corev1.PodTemplateSpec) {
			probedVolume(pod)
			pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(7000)}}}
		}},
	)
	writer, stored, probed := w[0], w[1], w[2]
	clients := []*lab.Workload{
		v.client(lab.Client{Name: "client", On: v.node(4), Of: writer}),
		v.client(lab.Client{Name: "stored-client", On: v.node(5), Of: stored}),
	}
	if v.withPicket {
		v.ok(product.WaitFenceable(v.ctx, v.Cluster, stored, probed))
		v.noEvents("Partitioned", "Revoked")
	}

	process := probed.First
	for _, length := range lengths {
		leftNoMark := v.cutEverything(length, writer, func() {
			if v.unflushed(storage, stored)+v.unflushed(storage, probed) == 0 {
				v.Fatal("there is no unflushed line to lose")
			}
		})
		v.sameProcess(writer, stored)
		v.sameConnection(clients...)
		before := process
		process = v.awaitResumed(probed).By
		if restarted, want := process != before, v.withPicket && length > pauseLimit; restarted != want {
			v.Errorf("after %s the probed pod has a new process: %t, want %t", length, restarted, want)
		}
		v.step("every pod and connection is back")
		leftNoMark()
	}

	for _, w := range w[1:] {
		v.ok(v.Client.AppsV1().StatefulSets(v.ns.Name).Delete(v.ctx, w.Name, metav1.DeleteOptions{}))
	}
	for _, w := range w[1:] {
		v.awaitUnstaged(storage, w.Name, v.Node(w.First.Node))
		if lost := v.unflushed(storage, w); lost > 0 {
			v.Errorf("the volume of %s lacks %d lines", w.Name, lost)
		}
		v.ok(storage.Check(v.ctx, w.Name))
	}
}

// unflushed counts the lines that any process of the writer has written, and that its volume lacks.
func (v versus) unflushed(storage *labcsi.Driver, w *lab.Workload) (count int) {
	v.Helper()
	// A writer appends a line to its file before each write to the witness.
	written := map[witness.Identity]int{}
	for _, r := range v.witness(w) {
		written[r.By]++
	}
	for process, lines := range written {
		count += max(lines-v.linesOn(storage, &lab.Workload{Name: w.Name, First: process}), 0)
	}
	return count
}

// Every link is away, and no Lease can be written until a pod of the cluster answers again.
func (v versus) blackoutWebhook() {
	host := v.node(1)
	writer := v.writer(lab.Writer{Name: "writer", On: v.node(2)})
	client := v.client(lab.Client{Name: "client", On: v.node(3), Of: writer})
	server, remove := v.webhook(host, "/", `failurePolicy: Fail
    rules: [{operations: ["*"], apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases]}]`)
	defer remove()
	if v.withPicket {
		v.comesToShow(v.asAdmin("doctor"), 1, `webhooks +failed +`+webhookName)
		v.awaitStatus("the webhook's node unprotected", func(s product.NodeStatus) bool { return !s.Protected && s.Reason == "Webhook" }, host)
		v.noEvents("Partitioned", "Revoked")
	}

	leftNoMark := v.cutEverything(8*time.Second, writer, nil)
	v.sameProcess(server, writer)
	v.sameConnection(client)
	// The cluster cannot settle while status objects to the webhook.
	remove()
	leftNoMark()
}

// A Job that may not fail even once sees a blackout, and then loses its node.
func (v versus) jobBlackout() {
	victim := v.node(2)
	job := &lab.Workload{Namespace: v.ns.Name, Name: "job"}
	pod := job.Template(lab.Writer{On: victim})
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := v.Client.BatchV1().Jobs(v.ns.Name).Create(v.ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: job.Name},
		Spec: batchv1.JobSpec{Template: pod, BackoffLimit: new(int32(0)), PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}}},
	}, metav1.CreateOptions{})
	v.ok(err)
	first, err := job.Await(v.ctx, "a write", func(witness.Record) bool { return true })
	v.ok(err)
	if job.First = first.By; job.First.Node != victim.Name {
		v.Fatalf("the Job started on %s, want %s", job.First.Node, victim.Name)
	}

	leftNoMark := v.cutEverything(9*time.Second, job, nil)
	v.sameProcess(job)
	leftNoMark()

	v.step("its node alone is cut off")
	deletion := v.followDeletion(job)
	cut := time.Now()
	v.ok(v.Isolate(victim))
	if v.withPicket {
		if deleted, _ := deletion(); !v.hasCondition(deleted, corev1.DisruptionTarget) {
			v.Errorf("the pod was deleted with the conditions %+v", deleted.Status.Conditions)
		}
		v.ordered(job)
	} else {
		v.hold(verdictTime)
		v.untouchedSince(cut, job)
	}
	v.ok(v.Restore(v.ctx))
	v.complete(job)
}
