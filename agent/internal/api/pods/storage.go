package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// storageNamespaces are where Longhorn, Rook, Piraeus and OpenEBS install
// themselves. Not all of their pods carry a label of their own.
var storageNamespaces = []string{"longhorn-system", "rook-ceph", "piraeus-datastore", "openebs"}

// storageLabels find the same systems in other namespaces. They are exact,
// because workloads carry labels under the same prefixes, such as
// openebs.io/target-affinity. A key with no values matches any.
var storageLabels = map[string][]string{
	// Longhorn
	"longhorn.io/component":  nil,
	"longhorn.io/managed-by": {"longhorn-manager"},
	// Rook
	"ceph_daemon_type":             nil,
	"app.kubernetes.io/created-by": {"rook-ceph-operator"},
	// Piraeus
	"app.kubernetes.io/name":      {"piraeus-datastore"},
	"app.kubernetes.io/component": {"linstor-controller", "linstor-satellite"},
	// OpenEBS
	"openebs.io/component":  {"jiva-controller", "jiva-replica"},
	"openebs.io/controller": {"jiva-controller"},
	"openebs.io/replica":    {"jiva-replica"},
	"openebs.io/target":     {"cstor-target"},
}

// storageSystem reports whether the pod is part of a storage system. Those settle
// partitions by their own quorum, and exempt pods may depend on them for I/O.
func storageSystem(pod *corev1.Pod) bool {
	for key, values := range storageLabels {
		if value := pod.Labels[key]; value != "" && (values == nil || slices.Contains(values, value)) {
			return true
		}
	}
	return slices.Contains(storageNamespaces, pod.Namespace)
}
