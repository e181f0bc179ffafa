package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func limitOn(name corev1.ResourceName) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Limits: corev1.ResourceList{name: {}}}
}

func TestWhichPodsHaveDevices(t *testing.T) {
	for i, c := range []struct {
		spec corev1.PodSpec
		want bool
	}{
		{corev1.PodSpec{Containers: []corev1.Container{{Resources: limitOn(corev1.ResourceMemory)}}}, false},
		{corev1.PodSpec{Containers: []corev1.Container{{Resources: limitOn("rdma/hca")}}}, true},
		{corev1.PodSpec{InitContainers: []corev1.Container{{Resources: limitOn("rdma/hca")}}}, true},
		{corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{}}}, true},
		{corev1.PodSpec{HostNetwork: true}, true},
	} {
		if got, _ := (Policy{}).Classify(&corev1.Pod{Spec: c.spec}, nil); got.OwnDevices != c.want {
			t.Errorf("pod %d has devices: %t", i, got.OwnDevices)
		}
	}
}

func TestSlimKeepsWhatClassifies(t *testing.T) {
	bulky := []corev1.EnvVar{{Name: "BULK"}}
	for _, spec := range []corev1.PodSpec{
		{Containers: []corev1.Container{{Env: bulky, LivenessProbe: &corev1.Probe{PeriodSeconds: 7}}}},
		{Containers: []corev1.Container{{Env: bulky}}, InitContainers: []corev1.Container{{StartupProbe: &corev1.Probe{}}}},
		{Containers: []corev1.Container{{Env: bulky}}, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}},
		{Containers: []corev1.Container{{Env: bulky, Resources: limitOn("rdma/hca")}}},
	} {
		pod := &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			UID: "uid", OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
		}}
		want, _ := Policy{}.Classify(pod, nil)
		Slim(pod)
		if got, _ := (Policy{}).Classify(pod, nil); got != want || pod.Spec.Containers[0].Env != nil {
			t.Errorf("%+v became %+v, with %v", want, got, pod.Spec.Containers[0].Env)
		}
	}
}
