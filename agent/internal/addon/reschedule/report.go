package reschedule

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// reason is that of an Event, and the label of its count.
type reason string

const (
	reasonMoved    reason = "Rescheduled"
	reasonStopped  reason = "RescheduleStopped"
	reasonBlocked  reason = "RescheduleBlocked"
	reasonOwnLimit reason = "OwnMemoryLimit"
	reasonPinned   reason = "PinnedToNode"
)

type metrics struct {
	decisions, admissions *prometheus.CounterVec
	owed                  prometheus.Gauge
	errors                prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) metrics {
	m := metrics{
		decisions:  telemetry.NewCounters(registry, "picket_reschedule_decisions_total", "Failing pods that this replica has moved or left, by the Event's reason.", "reason"),
		admissions: telemetry.NewCounters(registry, "picket_reschedule_admissions_total", "New pods that this replica's webhook has seen.", "outcome"),
		owed:       telemetry.NewGauge(registry, "picket_reschedule_resubmissions_owed", "Pods with no owner that are yet to be created again."),
		errors:     telemetry.NewCounter(registry, "picket_reschedule_errors_total", "Steps that failed, and will be repeated."),
	}
	for _, why := range []reason{reasonMoved, reasonStopped, reasonBlocked, reasonOwnLimit, reasonPinned} {
		m.decisions.WithLabelValues(string(why))
	}
	return m
}

// announce records an Event on the pod. Its name follows from the pod and the reason, so
// of all replicas and retries only one tells, until the API has let the Event expire.
func (r *rescheduler) announce(ctx context.Context, pod *corev1.Pod, why reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("picket.%.12x", sha256.Sum256([]byte(pod.Name+string(pod.UID)+string(why))))},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: string(why), Message: message,
		Source: corev1.EventSource{Component: component}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if _, err := r.client.Events(pod.Namespace).Create(ctx, event); kube.Classify(err) != kube.Conflict {
		r.metrics.decisions.WithLabelValues(string(why)).Inc()
		r.log.Info(message, "event", why, "namespace", pod.Namespace, "pod", pod.Name)
	}
}
