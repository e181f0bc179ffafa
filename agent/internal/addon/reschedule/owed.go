package reschedule

import corev1 "k8s.io/api/core/v1"

// Records selects the ConfigMaps that the rescheduler writes.
const Records = recordLabel

// Owed names the pod of which the record holds the only copy, if there is one.
func Owed(object *corev1.ConfigMap) (pod string, owed bool) {
	r, err := decodeRecord(object)
	if err != nil || r.Resubmit == nil {
		return "", false
	}
	return r.Resubmit.Pod.Namespace + "/" + r.Resubmit.Pod.Name, true
}
