package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/picket-dev/picket/agent/internal/core"
)

// On selects the pods that are bound to a node.
func On(node core.NodeName) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", string(node)).String()}
}

// Ready reports whether the API shows the pod as ready.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Finished reports whether the pod has ended, and will not be started again.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Pending reports whether the pod's status shows no sign that a sandbox or a container
// of it has ever run. That alone proves nothing, since a kubelet reports afterwards.
func Pending(pod *corev1.Pod) bool {
	ran := func(c corev1.ContainerStatus) bool {
		return c.ContainerID != "" || c.RestartCount > 0 || c.State.Waiting == nil || c.LastTerminationState != corev1.ContainerState{}
	}
	s := &pod.Status
	hasSandbox := s.PodIP != "" && !pod.Spec.HostNetwork
	return s.Phase == corev1.PodPending && !hasSandbox &&
		!slices.ContainsFunc(slices.Concat(s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses), ran)
}
