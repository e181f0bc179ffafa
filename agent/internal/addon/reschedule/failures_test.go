package reschedule

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func minute(m int) time.Time { return noon.Add(time.Duration(m) * time.Minute) }

// ended returns a pod whose container last ended at that minute.
func ended(container string, m int, reason string, code int32, limit string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: container}}}}
	if limit != "" {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(limit)}
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: container, RestartCount: 1000, LastTerminationState: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ContainerID: fmt.Sprint(container, m), Reason: reason, ExitCode: code, FinishedAt: metav1.NewTime(minute(m))},
	}}}
	return pod
}

func TestFailuresAreARate(t *testing.T) {
	var h history
	for _, step := range []struct {
		what string
		at   int
		pod  *corev1.Pod
		want int
	}{
		{"an old crash and a long life", 0, ended("a", -60, "Error", 1, ""), 0},
		{"a crash", 1, ended("a", 1, "Error", 1, ""), 1},
		{"the same crash shown again", 2, ended("a", 1, "Error", 1, ""), 1},
		{"a clean exit", 3, ended("a", 3, "Completed", 0, ""), 1},
		{"another container's crash", 4, ended("b", 4, "Error", 1, ""), 1},
		{"an OOM kill, on a node whose clock is behind", 5, ended("a", -30, "OOMKilled", killed, ""), 2},
		{"the window has passed the first", 12, ended("a", -30, "OOMKilled", killed, ""), 1},
		{"it has passed all", 16, ended("a", -30, "OOMKilled", killed, ""), 0},
	} {
		if h.update(minute(step.at), step.pod, 10*time.Minute); len(worst(h.failures)) != step.want {
			t.Errorf("after %s, %d failures count, want %d", step.what, len(worst(h.failures)), step.want)
		}
	}
}

func TestAPodsOwnLimitIsNotTheNodesFault(t *testing.T) {
	oomAt := func(m int) []*corev1.Event { return []*corev1.Event{{LastTimestamp: metav1.NewTime(minute(m))}} }
	podLimit := ended("a", 1, "OOMKilled", killed, "")
	podLimit.Spec.Resources = &ended("a", 1, "", 0, "1Gi").Spec.Containers[0].Resources
	for what, c := range map[string]struct {
		pod  *corev1.Pod
		ooms []*corev1.Event
		want int
	}{
		"no limit":                        {ended("a", 1, "OOMKilled", killed, ""), nil, 1},
		"a limit":                         {ended("a", 1, "OOMKilled", killed, "1Gi"), nil, 0},
		"a limit on the pod":              {podLimit, nil, 0},
		"a limit, and a plain kill":       {ended("a", 1, "Error", killed, "1Gi"), nil, 0},
		"a limit, and a crash":            {ended("a", 1, "Error", 2, "1Gi"), nil, 1},
		"a limit, and the node's OOM":     {ended("a", 1, "OOMKilled", killed, "1Gi"), oomAt(1), 1},
		"a limit, and an OOM before that": {ended("a", 1, "OOMKilled", killed, "1Gi"), oomAt(0), 0},
	} {
		var h history
		if h.update(minute(1), c.pod, time.Hour); len(blameNode(h.failures, c.ooms)) != c.want {
			t.Errorf("%s: want %d failures blamed on the node", what, c.want)
		}
	}
}
