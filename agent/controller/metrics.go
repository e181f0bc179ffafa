package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

type metrics struct {
	registry         *prometheus.Registry
	rejected         telemetry.Rejections
	census           *census
	revocations      *prometheus.CounterVec
	released, errors prometheus.Counter
	contact          prometheus.Gauge
}

func newMetrics(r *replica) *metrics {
	registry := telemetry.NewRegistry()
	registry.MustRegister(blockedCollector{r})
	in := promauto.With(registry)
	return &metrics{
		registry: registry,
		rejected: telemetry.NewRejections(registry),
		census:   newCensus(registry),
		revocations: in.NewCounterVec(prometheus.CounterOpts{
			Name: "picket_revocations_total", Help: "Leases that this replica has revoked.",
		}, []string{"reason"}),
		released: in.NewCounter(prometheus.CounterOpts{
			Name: "picket_pods_released_total", Help: "Pods that this replica has deleted for replacement.",
		}),
		errors: in.NewCounter(prometheus.CounterOpts{
			Name: "picket_controller_errors_total", Help: "Looks at a node that failed, and will be repeated.",
		}),
		contact: in.NewGauge(prometheus.GaugeOpts{
			Name: "picket_controller_contact_timestamp_seconds", Help: "When the API last answered this replica.",
		}),
	}
}

var blockedMetric = prometheus.NewDesc("picket_release_blocked",
	"Present while a node's pods look lost and cannot be released.", []string{"node", "reason"}, nil)

var keptMetric = prometheus.NewDesc("picket_pods_kept",
	"Pods that are not released from a revoked node because of their volumes. Absent when there are none.", []string{"node", "reason"}, nil)

// blockedCollector reports what the replica's last look at each node found.
type blockedCollector struct{ r *replica }

// Describe sends nothing, which tells the registry not to check the collector.
func (blockedCollector) Describe(chan<- *prometheus.Desc) {}

func (c blockedCollector) Collect(out chan<- prometheus.Metric) {
	var all series
	c.r.mu.Lock()
	for node, reason := range c.r.queue.Blocked() {
		all.add(blockedMetric, 1, string(node), string(reason))
	}
	for node, kept := range c.r.queue.Kept() {
		reasons := map[core.Reason]int{}
		for _, pod := range kept {
			reasons[pod.Reason]++
		}
		for reason, pods := range reasons {
			all.add(keptMetric, float64(pods), string(node), string(reason))
		}
	}
	c.r.mu.Unlock()
	all.send(out)
}

// series is gathered under a lock and sent after it, so that a slow scrape holds up no release.
type series []prometheus.Metric

func (s *series) add(desc *prometheus.Desc, value float64, labels ...string) {
	// A label that is not valid text costs its series, not the scrape.
	if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
		*s = append(*s, metric)
	}
}

func (s series) send(out chan<- prometheus.Metric) {
	for _, metric := range s {
		out <- metric
	}
}
