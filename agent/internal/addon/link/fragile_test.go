package link

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFragility(t *testing.T) {
	now := time.Now()
	sandboxed := func(p *corev1.Pod) {
		p.Status.Phase = corev1.PodPending
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue}}
	}
	for name, c := range map[string]struct {
		edit     func(*corev1.Pod)
		deadline time.Time
		want     string
	}{
		"plain":                {},
		"readiness probe":      {edit: func(p *corev1.Pod) { p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{} }},
		"liveness probe":       {edit: func(p *corev1.Pod) { p.Spec.Containers[0].LivenessProbe = &corev1.Probe{} }, want: "probe"},
		"far deadline":         {deadline: now.Add(time.Hour)},
		"near deadline":        {deadline: now.Add(20 * time.Second), want: "activeDeadlineSeconds"},
		"pod's deadline":       {edit: func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(80)) }, want: "activeDeadlineSeconds"},
		"no sandbox yet":       {edit: func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }},
		"starting":             {edit: sandboxed, want: "start"},
		"starting, with retry": {edit: func(p *corev1.Pod) { sandboxed(p); p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }},
	} {
		pod := &corev1.Pod{
			Spec:   corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{}}},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: now.Add(-time.Minute)}},
		}
		if c.edit != nil {
			c.edit(pod)
		}
		if got := fragility([]*corev1.Pod{pod}, c.deadline, now); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
