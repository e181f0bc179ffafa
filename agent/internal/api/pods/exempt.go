package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// staysOnLostNode reports whether the pod has asked Kubernetes not to replace it
// when its node is lost.
func staysOnLostNode(pod *corev1.Pod) bool {
	tolerations := pod.Spec.Tolerations
	// The value and effect of out-of-service are up to whoever sets it, so naming
	// the key is enough. Tolerating every NoSchedule taint says nothing about it.
	return neverEvicted(tolerations, corev1.TaintNodeUnreachable, "") ||
		neverEvicted(tolerations, corev1.TaintNodeOutOfService, "nodeshutdown") ||
		slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
			return t.Key == corev1.TaintNodeOutOfService && t.TolerationSeconds == nil
		})
}

func neverEvicted(tolerations []corev1.Toleration, key, value string) bool {
	t := toleration(tolerations, key, value)
	return t != nil && t.TolerationSeconds == nil
}

// toleration follows Kubernetes' taint eviction for a NoExecute taint: the
// first toleration that matches decides, whatever later ones say.
func toleration(tolerations []corev1.Toleration, key, value string) *corev1.Toleration {
	for _, t := range tolerations {
		equal := (t.Operator == "" || t.Operator == corev1.TolerationOpEqual) && t.Value == value
		effectMatches := t.Effect == "" || t.Effect == corev1.TaintEffectNoExecute
		keyMatches := t.Key == "" || t.Key == key
		valueMatches := equal || t.Operator == corev1.TolerationOpExists
		if effectMatches && keyMatches && valueMatches {
			return &t
		}
	}
	return nil
}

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
