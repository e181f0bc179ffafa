package telemetry

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/api/codec"
)

// NewCounter registers a counter with no labels.
func NewCounter(registry prometheus.Registerer, name, help string) prometheus.Counter {
	return promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

// NewCounters registers a counter with labels.
func NewCounters(registry prometheus.Registerer, name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// NewGauge registers a gauge with no labels.
func NewGauge(registry prometheus.Registerer, name, help string) prometheus.Gauge {
	return promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
}

// AddGauge adds one series to a scrape.
type AddGauge func(desc *prometheus.Desc, value float64, labels ...string)

// Gauges is a collector that works out its series at each scrape. They are sent after
// it has returned, so it may take a lock, and a slow scrape does not prolong that.
type Gauges func(AddGauge)

// Describe sends nothing, which tells the registry not to check the collector.
func (Gauges) Describe(chan<- *prometheus.Desc) {}

// Collect leaves out a series whose label is not valid text, so that it does not fail the scrape.
func (gather Gauges) Collect(out chan<- prometheus.Metric) {
	var all []prometheus.Metric
	gather(func(desc *prometheus.Desc, value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			all = append(all, metric)
		}
	})
	for _, metric := range all {
		out <- metric
	}
}

// Input is a kind of bytes that picket reads.
type Input string

// The inputs that can be rejected.
const (
	InputMessage Input = "message"
	InputLease   Input = "lease"
	InputFile    Input = "file"
)

// Rejections counts inputs that were ignored.
type Rejections struct{ total *prometheus.CounterVec }

// NewRejections registers the counter.
func NewRejections(registry prometheus.Registerer) Rejections {
	return Rejections{NewCounters(registry, "picket_rejected_inputs_total", "Messages, Lease records and files that were ignored.", "input", "cause")}
}

// Count records one input that the codec refused.
func (r Rejections) Count(input Input, err error) {
	cause := "malformed"
	switch {
	case errors.Is(err, codec.ErrOversized):
		cause = "oversized"
	case errors.Is(err, codec.ErrNewer):
		cause = "newer"
	}
	r.Add(input, cause, 1)
}

// Add records inputs that were refused before they reached the codec.
func (r Rejections) Add(input Input, cause string, n uint64) {
	r.total.WithLabelValues(string(input), cause).Add(float64(n))
}

// Phase is one stretch of a failover. Each is timed by one process, on its own clock.
type Phase string

// The agent's phases, and then the controller's.
const (
	PhaseDetect Phase = "detect" // from the permit's last extension to the fence
	PhaseStop   Phase = "stop"   // from the fence to its verification
	PhaseHold   Phase = "hold"   // from the fence until the node resumes

	PhaseRevoke  Phase = "revoke"  // from the taint to the revocation
	PhaseRelease Phase = "release" // from the revocation until its pods are deleted
	PhaseReadmit Phase = "readmit" // from the node's return until the taint is gone
)

// Phases times failovers.
type Phases struct{ seconds *prometheus.HistogramVec }

// NewPhases registers the histogram. The phases start at zero, so that rate() sees the first failover.
func NewPhases(registry prometheus.Registerer, phases ...Phase) Phases {
	p := Phases{promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "picket_phase_duration_seconds", Help: "How long each phase of a failover took.",
		Buckets: []float64{.1, .5, 1, 2.5, 5, 7.5, 15, 60, 600},
	}, []string{"phase"})}
	for _, phase := range phases {
		p.seconds.WithLabelValues(string(phase))
	}
	return p
}

// Observe records one phase that has ended.
func (p Phases) Observe(phase Phase, took time.Duration) {
	p.seconds.WithLabelValues(string(phase)).Observe(took.Seconds())
}
