package pods

import (
	"bytes"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// restarts reports whether the kubelet starts the pod's containers again once they are killed.
// Any other pod is over by then, so it is released whatever ties it to its node.
func restarts(pod *corev1.Pod) bool { return pod.Spec.RestartPolicy != corev1.RestartPolicyNever }

// tiedBySpec reports whether a copy of the pod could be scheduled only to the pod's own node.
func tiedBySpec(pod *corev1.Pod) bool {
	spec := &pod.Spec
	for key, value := range spec.NodeSelector {
		if namesNode(key, value, spec.NodeName) {
			return true
		}
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && admitsOnly(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, spec.NodeName) {
		return true
	}
	return templateNamesNode(pod)
}

// templateNamesNode reports whether the pod had its nodeName from its owner's template. A
// scheduler's binding leaves that field without a manager. An operator that sets it may
// well choose another node next time, so only Kubernetes' own controllers count.
func templateNamesNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController", "Job"}, owner.Kind) {
		return false
	}
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName":`))
	})
}

// LastingClaims names the claims that could tie the pod to its node. The claim of an ephemeral volume ends with its pod.
func LastingClaims(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && restarts(pod) && owned(pod) {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}

// Local reports whether only that node can use the volume.
func Local(volume *corev1.PersistentVolume, node string) bool {
	return volume.Spec.NodeAffinity != nil && admitsOnly(volume.Spec.NodeAffinity.Required, node)
}

// admitsOnly reports whether a selector that admits the node can admit no other. Its terms
// are alternatives, so each has to name the same node.
func admitsOnly(selector *corev1.NodeSelector, node string) bool {
	if selector == nil || len(selector.NodeSelectorTerms) == 0 {
		return false
	}
	var named []string
	for _, term := range selector.NodeSelectorTerms {
		requirements := slices.Concat(term.MatchFields, term.MatchExpressions)
		i := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 && namesNode(r.Key, r.Values[0], node)
		})
		if i < 0 {
			return false
		}
		named = append(named, requirements[i].Values[0])
	}
	return len(slices.Compact(named)) == 1
}

// namesNode reports whether a label of the node is its alone. Drivers for local storage each
// have a key of their own, such as topology.topolvm.io/node, whose value is the node's name.
func namesNode(key, value, node string) bool {
	region := key == corev1.LabelTopologyZone || key == corev1.LabelTopologyRegion
	return key == corev1.LabelHostname || value == node && node != "" && !region
}
