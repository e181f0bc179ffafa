package pods

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func term(key string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

func TestOnlyASelectorForOneNodeTies(t *testing.T) {
	for name, c := range map[string]struct {
		terms []corev1.NodeSelectorTerm
		want  bool
	}{
		"its hostname":              {[]corev1.NodeSelectorTerm{term(corev1.LabelHostname, "host-1")}, true},
		"a driver's own key":        {[]corev1.NodeSelectorTerm{term("topology.topolvm.io/node", "node-1")}, true},
		"its name":                  {[]corev1.NodeSelectorTerm{{MatchFields: term("metadata.name", "node-1").MatchExpressions}}, true},
		"two hostnames":             {[]corev1.NodeSelectorTerm{term(corev1.LabelHostname, "host-1", "host-2")}, false},
		"one of two terms":          {[]corev1.NodeSelectorTerm{term(corev1.LabelHostname, "host-1"), term(corev1.LabelHostname, "host-2")}, false},
		"a pool as an alternative":  {[]corev1.NodeSelectorTerm{term(corev1.LabelHostname, "host-1"), term("pool", "db")}, false},
		"a zone with the same name": {[]corev1.NodeSelectorTerm{term(corev1.LabelTopologyZone, "node-1")}, false},
		"no term":                   {nil, false},
	} {
		selector := &corev1.NodeSelector{NodeSelectorTerms: c.terms}
		pod := newPod(ownedBy("apps/v1", "StatefulSet", true))
		pod.Spec.NodeName = "node-1"
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
		Slim(pod)
		classified, _ := Policy{}.Classify(pod, nil)
		local := Local(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: selector}}}, "node-1")
		if classified.Tied != c.want || local != c.want {
			t.Errorf("%s: the pod is tied: %t, the volume is local: %t, want %t", name, classified.Tied, local, c.want)
		}
	}
}

func TestWhatElseTiesAPod(t *testing.T) {
	preset := func(p *corev1.Pod) {
		p.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
	}
	selected := func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "host-1"} }
	once := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }
	replicaSet := ownedBy("apps/v1", "ReplicaSet", true)
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		want bool
	}{
		"nothing":                      {newPod(replicaSet), false},
		"a nodeSelector":               {newPod(replicaSet, selected), true},
		"a nodeName in its template":   {newPod(replicaSet, preset), true},
		"a nodeName from an operator":  {newPod(ownedBy("example.com/v1", "Cluster", true), preset), false},
		"a pod that would not restart": {newPod(ownedBy("batch/v1", "Job", true), selected, once), false},
	} {
		c.pod.Spec.NodeName = "node-1"
		Slim(c.pod)
		if got, _ := (Policy{}).Classify(c.pod, nil); got.Tied != c.want {
			t.Errorf("%s: tied is %t, want %t", name, got.Tied, c.want)
		}
	}
}
