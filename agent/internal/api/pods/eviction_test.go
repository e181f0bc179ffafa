package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func controlledBy(apiVersion, kind, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: "shop", Labels: map[string]string{"pod-template-hash": "5d8f"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, Controller: new(true)}},
	}
}

func TestAPodsDeployment(t *testing.T) {
	for replicaSet, want := range map[string]string{"web-5d8f": "web", "web-5d8f-5d8f": "web-5d8f", "made-by-hand": ""} {
		if got := Deployment(&corev1.Pod{ObjectMeta: controlledBy("apps/v1", "ReplicaSet", replicaSet)}); got != want {
			t.Errorf("%s belongs to %q, want %q", replicaSet, got, want)
		}
	}
}

func TestWhichEvictionsThePolicyHasRefused(t *testing.T) {
	tainted := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	taints := Evicting([]corev1.Taint{
		{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule},
		{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: tainted}},
	})
	takenBack := func(after time.Duration) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Status.Conditions[0] = corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(tainted.Add(after))}
		}
	}
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		want   bool
	}{
		"a marked pod":             {func(*corev1.Pod) {}, true},
		"a pod that is not marked": {func(p *corev1.Pod) { p.Status.Conditions[1].Status = corev1.ConditionFalse }, false},
		"a Job's pod": {func(p *corev1.Pod) {
			p.ObjectMeta, p.Status.Conditions = controlledBy("batch/v1", "Job", "j"), p.Status.Conditions[:1]
		}, true},
		"one that tolerates longer":  {func(p *corev1.Pod) { p.Spec.Tolerations[0].TolerationSeconds = new(int64(3600)) }, false},
		"one that tolerates always":  {func(p *corev1.Pod) { p.Spec.Tolerations[0].TolerationSeconds = nil }, false},
		"one that tolerates nothing": {func(p *corev1.Pod) { p.Spec.Tolerations = nil }, true},
		"one of kube-system":         {func(p *corev1.Pod) { p.Namespace = metav1.NamespaceSystem }, false},
		"one that is being deleted":  {func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }, false},
		"one that nobody evicts":     {func(p *corev1.Pod) { p.Status.Conditions = p.Status.Conditions[1:] }, false},
		"one that is preempted":      {func(p *corev1.Pod) { p.Status.Conditions[0].Reason = corev1.PodReasonPreemptionByScheduler }, false},
		"a condition taken back":     {takenBack(7 * time.Minute), true},
		"one from a swapped taint":   {takenBack(time.Minute), true},
	} {
		pod := &corev1.Pod{ObjectMeta: controlledBy("apps/v1", "ReplicaSet", "web-5d8f")}
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, TolerationSeconds: new(int64(300))}}
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: ByTaintManager},
			{Type: SoleCondition, Status: corev1.ConditionTrue},
		}
		c.change(pod)
		if got := EvictionRefused(pod, taints, tainted.Add(10*time.Minute), "picket-system"); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
