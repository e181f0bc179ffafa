package pods

import (
	"fmt"
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAddresses(t *testing.T) {
	dual := []corev1.PodIP{{IP: "10.0.0.5"}, {IP: "fd00::5"}}
	tests := map[string]struct {
		pod  corev1.Pod
		want string
	}{
		"pending":      {corev1.Pod{}, "[]"},
		"dual stack":   {corev1.Pod{Status: corev1.PodStatus{PodIP: "10.0.0.5", PodIPs: dual}}, "[10.0.0.5 fd00::5]"},
		"mapped":       {corev1.Pod{Status: corev1.PodStatus{PodIP: "::ffff:10.0.0.5"}}, "[10.0.0.5]"},
		"not a host's": {corev1.Pod{Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "0.0.0.0"}, {IP: "::"}, {IP: "x"}}}}, "[]"},
		"host network": {corev1.Pod{Spec: corev1.PodSpec{HostNetwork: true}, Status: corev1.PodStatus{PodIPs: dual}}, "[]"},
		"finished":     {corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodFailed, PodIPs: dual}}, "[]"},
	}
	for name, tt := range tests {
		if got := fmt.Sprint(Addresses(&tt.pod)); got != tt.want {
			t.Errorf("%s: got %s, want %s", name, got, tt.want)
		}
	}
}

func probe(failures, period, timeout int32) *corev1.Probe {
	return &corev1.Probe{FailureThreshold: failures, PeriodSeconds: period, TimeoutSeconds: timeout}
}

func TestPauseLimit(t *testing.T) {
	type containers = []corev1.Container
	tests := map[string]struct {
		spec corev1.PodSpec
		want time.Duration
	}{
		"readiness only": {corev1.PodSpec{Containers: containers{{ReadinessProbe: probe(1, 1, 1)}}}, 0},
		"defaults":       {corev1.PodSpec{Containers: containers{{LivenessProbe: &corev1.Probe{}}}}, 19 * time.Second},
		"one failure":    {corev1.PodSpec{Containers: containers{{LivenessProbe: probe(1, 60, 1)}}}, noPause},
		"startup":        {corev1.PodSpec{Containers: containers{{LivenessProbe: probe(9, 10, 1), StartupProbe: probe(3, 2, 1)}}}, 3 * time.Second},
		"enormous":       {corev1.PodSpec{Containers: containers{{LivenessProbe: probe(math.MaxInt32, math.MaxInt32, 1)}}}, maxPauseSeconds * time.Second},
		"sidecar": {corev1.PodSpec{
			InitContainers: containers{{LivenessProbe: probe(2, 5, 1)}},
			Containers:     containers{{}, {LivenessProbe: probe(3, 10, 1)}},
		}, 4 * time.Second},
	}
	for name, tt := range tests {
		if got, _ := (Policy{}).Classify(&corev1.Pod{Spec: tt.spec}, nil); got.PauseLimit != tt.want {
			t.Errorf("%s: got %v, want %v", name, got.PauseLimit, tt.want)
		}
	}
}

// The kubelet probes on a ticker, which queues one tick. The worst case is a run
// of slow probes, a freeze just before one of them succeeds, and then probes
// that fail at once. The limit must end before the last of those starts.
func TestPauseLimitPrecedesTheLastFailure(t *testing.T) {
	const s = time.Second
	for failures := int32(2); failures <= 6; failures++ {
		for period := s; period <= 5*s; period += s {
			for timeout := s; timeout <= 12*s; timeout += s {
				limit := forgives(probe(failures, int32(period/s), int32(timeout/s)))
				for latency := s / 10; latency < timeout; latency += s / 10 {
					for healthy := range 8 {
						var start, frozen time.Duration
						next := func(end time.Duration) { start = max(end, start.Truncate(period)+period) }
						for range healthy {
							next(start + latency)
						}
						frozen = start + latency
						for range failures - 1 {
							next(max(start, frozen))
						}
						if limit != noPause && start-frozen < limit {
							t.Fatalf("%d failures, period %v, timeout %v: the limit is %v, but the last failure can come after %v",
								failures, period, timeout, limit, start-frozen)
						}
					}
				}
			}
		}
	}
}

func TestPendingMeansNoSignOfAStart(t *testing.T) {
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
	ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	pending := func(init corev1.ContainerStatus) corev1.PodStatus {
		return corev1.PodStatus{Phase: corev1.PodPending, InitContainerStatuses: []corev1.ContainerStatus{init}}
	}
	for name, c := range map[string]struct {
		status corev1.PodStatus
		want   bool
	}{
		"just bound":              {corev1.PodStatus{Phase: corev1.PodPending}, true},
		"waiting for its volumes": {pending(corev1.ContainerStatus{State: waiting}), true},
		"running":                 {corev1.PodStatus{Phase: corev1.PodRunning}, false},
		"it has a sandbox":        {corev1.PodStatus{Phase: corev1.PodPending, PodIP: "10.0.0.5"}, false},
		"an init container ended": {pending(corev1.ContainerStatus{State: ended}), false},
		"one is in a back-off":    {pending(corev1.ContainerStatus{State: waiting, LastTerminationState: ended}), false},
	} {
		if got := Pending(&corev1.Pod{Status: c.status}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
