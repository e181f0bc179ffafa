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

// neverEvicted follows Kubernetes' taint eviction for a NoExecute taint: the
// first toleration that matches decides, whatever later ones say.
func neverEvicted(tolerations []corev1.Toleration, key, value string) bool {
	for _, t := range tolerations {
		equal := (t.Operator == "" || t.Operator == corev1.TolerationOpEqual) && t.Value == value
		effectMatches := t.Effect == "" || t.Effect == corev1.TaintEffectNoExecute
		keyMatches := t.Key == "" || t.Key == key
		valueMatches := equal || t.Operator == corev1.TolerationOpExists
		if effectMatches && keyMatches && valueMatches {
			return t.TolerationSeconds == nil
		}
	}
	return false
}
