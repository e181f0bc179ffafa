package requests

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// event is the reason of an Event on the node.
type event string

const (
	eventWaiting   event = "RequestWaiting"
	eventAdmitted  event = "RequestAdmitted"
	eventSucceeded event = "RequestSucceeded"
	eventFailed    event = "RequestFailed"
	eventWithdrawn event = "RequestWithdrawn"
	eventRebooted  event = "RequestRebooted"
)

// report brings the request's status up to date, on condition of the version that was read.
func (r *round) report(ctx context.Context, s situation, outcome, reboot Outcome) error {
	q := s.request
	next := *q
	next.Status = nextStatus(q, outcome, reboot)
	if reflect.DeepEqual(next.Status, q.Status) {
		return nil
	}
	stored, err := API(r.Client, q.Namespace).UpdateStatus(ctx, &next)
	if kube.Classify(err) == kube.NotFound {
		return nil
	}
	if err != nil {
		return fmt.Errorf("writing the status of the request %s/%s: %w", q.Namespace, q.Name, err)
	}
	was, wasRebooted := outcomeOf(q, conditionSucceeded), outcomeOf(q, conditionRebooted)
	*q = *stored
	if s.node == nil {
		r.Log.Warn("Cannot carry out a request for a fence", "namespace", q.Namespace, "request", q.Name, "reason", outcome.Reason)
		return nil
	}

	tell := func(e event, o Outcome) { r.announce(s.node.Name, s.node.UID, e, o.Message) }
	switch {
	case outcome.Status == was.Status && outcome.Reason == was.Reason:
	case outcome.Status == metav1.ConditionTrue:
		tell(eventSucceeded, outcome)
	case outcome.Status == metav1.ConditionFalse:
		tell(eventFailed, outcome)
	case outcome.Reason != reasonFencing:
		tell(eventWaiting, outcome)
	}
	if reboot.Status == metav1.ConditionTrue && wasRebooted.Status != metav1.ConditionTrue {
		tell(eventRebooted, reboot)
	}
	return nil
}

func nextStatus(q *Request, outcome, reboot Outcome) Status {
	status := Status{Conditions: slices.Clone(q.Status.Conditions)}
	if outcome.Reason == reasonDisarmed {
		if status.DisarmedSince = q.Status.DisarmedSince; status.DisarmedSince == nil {
			status.DisarmedSince = new(metav1.Now())
		}
	}
	set := func(condition string, o Outcome) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: condition, Status: o.Status, Reason: o.Reason, Message: o.Message, ObservedGeneration: q.Generation,
		})
	}
	processing := outcome
	if processing.Status = metav1.ConditionFalse; outcome.Status == metav1.ConditionUnknown {
		processing.Status = metav1.ConditionTrue
	}
	set(conditionProcessing, processing)
	set(conditionSucceeded, outcome)
	switch {
	case reboot.Status == "":
		meta.RemoveStatusCondition(&status.Conditions, conditionRebooted)
	case reboot.Status == metav1.ConditionUnknown && outcome.Status == metav1.ConditionFalse:
		set(conditionRebooted, outcome)
	default:
		set(conditionRebooted, reboot)
	}
	return status
}

// announce logs a moment, counts it and records its Event. Only the replica whose
// conditional write succeeded calls it.
func (c *controller) announce(node string, uid types.UID, e event, message string) {
	warning := e == eventWaiting || e == eventFailed
	moment := events.Event{Node: core.NodeName(node), NodeUID: core.NodeUID(uid), Warning: warning, Reason: string(e), Message: message}
	moment.Log(c.Log, "node", node)
	c.metrics.events.WithLabelValues(string(e)).Inc()
	c.Events.Record(moment)
}

type metrics struct {
	requests *prometheus.GaugeVec
	slots    prometheus.Gauge
	events   *prometheus.CounterVec
	errors   prometheus.Counter
	// shown has the series that requests holds.
	shown map[series]int
}

type series struct{ succeeded, reason string }

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{
		requests: promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
			Name: "picket_fence_requests", Help: "Requests for a fence, by the status and reason of their condition Succeeded.",
		}, []string{"succeeded", "reason"}),
		slots:  telemetry.NewGauge(registry, "picket_disruption_slots", "Requests that have a place in the disruption budget."),
		events: telemetry.NewCounters(registry, "picket_fence_request_events_total", "Steps of requests that this replica has made.", "event"),
		errors: telemetry.NewCounter(registry, "picket_fence_request_errors_total", "Passes over the requests that failed, and will be repeated."),
	}
	for _, e := range []event{eventWaiting, eventAdmitted, eventSucceeded, eventFailed, eventWithdrawn, eventRebooted} {
		m.events.WithLabelValues(string(e))
	}
	return m
}

// show changes series one by one, so that a scrape never finds a standing one missing.
func (m *metrics) show(all []*Request, slots []disruption.Slot) {
	counts := map[series]int{}
	for _, q := range all {
		if o := outcomeOf(q, conditionSucceeded); o.Status != "" {
			counts[series{string(o.Status), o.Reason}]++
		}
	}
	for s, n := range counts {
		m.requests.WithLabelValues(s.succeeded, s.reason).Set(float64(n))
	}
	for s := range m.shown {
		if counts[s] == 0 {
			m.requests.DeleteLabelValues(s.succeeded, s.reason)
		}
	}
	m.shown = counts
	m.slots.Set(float64(len(slots)))
}
