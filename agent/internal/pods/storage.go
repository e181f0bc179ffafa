package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// storageSystem reports whether the pod is part of a storage system.
func storageSystem(pod *corev1.Pod) bool {
	return pod.Labels["longhorn.io/component"] != "" || strings.HasPrefix(pod.Labels["app"], "rook-ceph-")
}
