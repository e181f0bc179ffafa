package link

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/config"
)

func TestLinked(t *testing.T) {
	c, err := config.Parse([]byte("{defaultMode: exempt, link: {selector: queued}}"))
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		change func(*corev1.Pod)
		want   bool
	}{
		"chosen":               {func(*corev1.Pod) {}, true},
		"tolerates everything": {func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }, true},
		"not chosen":           {func(p *corev1.Pod) { p.Labels = nil }, false},
		"labelled exempt":      {func(p *corev1.Pod) { p.Labels[pods.ModeLabel] = "exempt" }, false},
		"picket's":             {func(p *corev1.Pod) { p.Namespace = "picket-system" }, false},
		"static": {func(p *corev1.Pod) {
			p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static-uid"}
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Controller: new(true)}}
		}, false},
		"a DaemonSet's": {func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Controller: new(true)}}
		}, false},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Labels: map[string]string{"queued": "yes"}}}
		test.change(pod)
		if got := linked(pods.Policy{Config: c, OwnNamespace: "picket-system"}, pod); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
		if linked(pods.Policy{Config: config.Default()}, pod) {
			t.Errorf("%s: linked with no link in the config", name)
		}
	}
}
