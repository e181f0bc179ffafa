package pods

import corev1 "k8s.io/api/core/v1"

// priority is what admission resolved the pod's PriorityClass to.
func priority(pod *corev1.Pod) int32 {
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}
