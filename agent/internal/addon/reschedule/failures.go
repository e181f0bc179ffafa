package reschedule

import (
	"bytes"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// killed is the exit code of a process that got SIGKILL.
const killed = 137

// failure is one run of a container that ended badly.
type failure struct {
	container string
	// seenAt is by this process's clock, and endedAt by the node's.
	seenAt, endedAt time.Time
	oom             bool
	// limited means that the container's or the pod's own memory limit may have caused it.
	limited bool
}

// history is what the watch has shown of one pod. A pod's status tells only of each
// container's last run, so a rate has to be watched for.
type history struct {
	namespace, name string
	failures        []failure
	// last has the latest failed run of each container, which outlives the window.
	last map[string]string
	// stuckSince is since when no node has fitted a pod that was steered.
	stuckSince time.Time
	// restUntil is when the pod may be looked at again.
	restUntil time.Time
}

func (h *history) update(now time.Time, pod *corev1.Pod, window time.Duration) {
	first := h.last == nil
	if first {
		h.namespace, h.name, h.last = pod.Namespace, pod.Name, map[string]string{}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		run := status.State.Terminated
		if run == nil {
			run = status.LastTerminationState.Terminated
		}
		if run == nil || run.ExitCode == 0 || run.ContainerID == "" || h.last[status.Name] == run.ContainerID {
			continue
		}
		h.last[status.Name] = run.ContainerID
		f := failure{container: status.Name, seenAt: now, endedAt: run.FinishedAt.Time, oom: run.Reason == "OOMKilled"}
		// The runtime can miss the OOM of a container that dies at once, and report a plain kill.
		f.limited = (f.oom || run.ExitCode == killed) && hasMemoryLimit(pod, status.Name)
		if first && f.endedAt.Before(now) {
			f.seenAt = f.endedAt
		}
		h.failures = append(h.failures, f)
	}
	h.expire(now, window)
	if !stuck(pod) {
		h.stuckSince = time.Time{}
	} else if h.stuckSince.IsZero() {
		h.stuckSince = now
	}
}

func (h *history) expire(now time.Time, window time.Duration) {
	h.failures = slices.DeleteFunc(h.failures, func(f failure) bool { return now.Sub(f.seenAt) > window })
}

// worst returns the failures of the container that has the most. One event, such as a
// reboot, fails every container once, and is no pattern.
func worst(failures []failure) (most []failure) {
	each := map[string][]failure{}
	for _, f := range failures {
		if each[f.container] = append(each[f.container], f); len(each[f.container]) > len(most) {
			most = each[f.container]
		}
	}
	return most
}

func hasMemoryLimit(pod *corev1.Pod, container string) bool {
	if own := pod.Spec.Resources; own != nil && !own.Limits.Memory().IsZero() {
		return true
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.Name == container && !c.Resources.Limits.Memory().IsZero()
	})
}

// oomSlack is how far apart the kubelet may date a container's end and the node's OOM.
const oomSlack = 5 * time.Second

// blameNode drops the kills that the pod's own limit explains. The status reads the same
// for both kinds, so a pod with a limit needs the kubelet's word of a system-wide OOM.
func blameNode(failures []failure, systemOOMs []*corev1.Event) []failure {
	return slices.DeleteFunc(slices.Clone(failures), func(f failure) bool {
		return f.limited && !slices.ContainsFunc(systemOOMs, func(e *corev1.Event) bool {
			return e.FirstTimestamp.Sub(f.endedAt).Abs() <= oomSlack || e.LastTimestamp.Sub(f.endedAt).Abs() <= oomSlack
		})
	})
}

func stuck(pod *corev1.Pod) bool {
	return pod.Annotations[avoidsAnnotation] != "" && pod.Spec.NodeName == "" &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
		})
}

// pinned reports whether the pod's replacement could only come back to the same node.
func pinned(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") {
		return true
	}
	// A binding leaves no entry here, so only a creator's choice of node does.
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.FieldsV1 == nil {
			return false
		}
		fields, err := entry.FieldsV1.MarshalJSON()
		return err == nil && bytes.Contains(fields, []byte(`"f:nodeName"`))
	})
}
