package pods

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// noPause is the limit where one failure is enough. Zero would mean no limit.
	noPause = time.Millisecond
	// maxPauseSeconds keeps the product of two int32 values within a Duration.
	maxPauseSeconds = 365 * 24 * 60 * 60
)

// pauseLimit is the shortest limit of any probe that restarts a container, or
// zero when there is none. Init containers count, as sidecars have probes.
func pauseLimit(pod *corev1.Pod) time.Duration {
	var limit time.Duration
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, probe := range []*corev1.Probe{containers[i].LivenessProbe, containers[i].StartupProbe} {
				if probe != nil && (limit == 0 || forgives(probe) < limit) {
					limit = forgives(probe)
				}
			}
		}
	}
	return limit
}

// forgives returns the longest freeze that cannot span failureThreshold probes:
//
//	(failureThreshold − 1) × period − timeout
//
// The first to fail may have started a timeout before the freeze, and the last
// may fail the moment it starts. Failures from before the freeze are not
// visible in the API, and are not counted.
func forgives(probe *corev1.Probe) time.Duration {
	failures := int64(cmp.Or(probe.FailureThreshold, 3))
	period := int64(cmp.Or(probe.PeriodSeconds, 10))
	headStart := int64(cmp.Or(probe.TimeoutSeconds, 1))
	// A probe that outlasts its period leaves one tick queued, and the next may
	// be due at once. The ticker drops any more than that.
	if headStart > period {
		headStart = 2 * period
	}
	seconds := min((failures-1)*period-headStart, maxPauseSeconds)
	if seconds <= 0 {
		return noPause
	}
	return time.Duration(seconds) * time.Second
}
