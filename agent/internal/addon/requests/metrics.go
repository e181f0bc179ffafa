package requests

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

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
