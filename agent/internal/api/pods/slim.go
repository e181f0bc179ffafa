package pods

import corev1 "k8s.io/api/core/v1"

// Slim drops the bulk of a pod that no mode depends on, so that an agent's
// memory hardly grows with its node's pods.
func Slim(pod *corev1.Pod) {
	pod.ManagedFields, pod.Status = nil, corev1.PodStatus{Phase: pod.Status.Phase}
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	spec := &pod.Spec
	spec.Affinity, spec.TopologySpreadConstraints, spec.EphemeralContainers = nil, nil, nil
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, LivenessProbe: c.LivenessProbe, StartupProbe: c.StartupProbe}
		}
	}
}
