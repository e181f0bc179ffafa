package link

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// linked reports whether the pod runs only while a link to another cluster confirms it.
// Pods that belong to their node never do. Any other that the config chooses is let off
// only by its own label: a toleration or a default mode says nothing about a second copy
// in another cluster.
func linked(p pods.Policy, pod *corev1.Pod) bool {
	l := p.Config.Link
	if !l.Downstream() || !l.Pods.Matches(pod.Namespace, pod.Labels) {
		return false
	}
	classified, source := p.Classify(pod, nil)
	optedOut := classified.Mode == core.ModeExempt && source.Origin == pods.OriginPodLabel
	return !classified.Pinned && !optedOut
}

// deadlineLead is how long before a deadline its job is removed. It covers several
// sweeps, and the skew between wall clocks, by which Kubernetes keeps deadlines.
const deadlineLead = 30 * time.Second

// fragility says why a pause would make a job with these pods fail, or returns "".
// deadline is the job's own, or zero.
func fragility(own []*corev1.Pod, deadline, now time.Time) string {
	near := func(t time.Time) bool { return !t.IsZero() && t.Sub(now) < deadlineLead }
	for _, pod := range own {
		classified, _ := pods.Policy{}.Classify(pod, nil)
		limit, started := pod.Spec.ActiveDeadlineSeconds, pod.Status.StartTime
		switch {
		case classified.PauseLimit > 0:
			return "its liveness or startup probe would fail"
		case pod.Status.Phase == corev1.PodFailed:
		case near(deadline), limit != nil && started != nil && near(started.Add(time.Duration(*limit)*time.Second)):
			return "its activeDeadlineSeconds would pass"
		case starting(pod):
			return "the start of its containers would time out"
		}
	}
	return ""
}

// starting reports a pod that has a sandbox and containers yet to start. A sandbox
// that times out in the freezer is tried again, but a container counts as failed.
func starting(pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodPending || pod.Spec.RestartPolicy != corev1.RestartPolicyNever ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil }) {
		return false
	}
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
	})
}
