package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/telemetry"
)

type metrics struct {
	registry         *prometheus.Registry
	rejected         telemetry.Rejections
	revocations      *prometheus.CounterVec
	released, errors prometheus.Counter
	contact          prometheus.Gauge
}

func newMetrics(r *replica) *metrics {
	registry := telemetry.NewRegistry()
	registry.MustRegister(nodeCollector{r})
	in := promauto.With(registry)
	return &metrics{
		registry: registry,
		rejected: telemetry.NewRejections(registry),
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

var (
	nodeStateMetric = prometheus.NewDesc("picket_node_state",
		"Always 1: the state in a node's Lease, and the reason for it.", []string{"node", "state", "reason"}, nil)
	nodeIncompleteMetric = prometheus.NewDesc("picket_node_fence_incomplete",
		"Present while a node's Lease says that it cannot verify its fence.", []string{"node"}, nil)
	blockedMetric = prometheus.NewDesc("picket_release_blocked",
		"Present while a node's pods look lost and cannot be released.", []string{"node", "reason"}, nil)
)

// nodeCollector reports for every node, since one that is cut off cannot be scraped.
type nodeCollector struct{ r *replica }

// Describe sends nothing, which tells the registry not to check the collector.
func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	for _, metric := range c.snapshot() {
		out <- metric
	}
}

// snapshot keeps a slow scrape from holding the lock that releases need.
func (c nodeCollector) snapshot() (all []prometheus.Metric) {
	add := func(desc *prometheus.Desc, labels ...string) {
		// A label that is not valid text costs its series, not the scrape.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, 1, labels...); err == nil {
			all = append(all, metric)
		}
	}
	c.r.mu.Lock()
	defer c.r.mu.Unlock()
	for node, record := range c.r.leases {
		add(nodeStateMetric, string(node), string(record.State), string(record.Reason))
		if record.Incomplete {
			add(nodeIncompleteMetric, string(node))
		}
	}
	for node, l := range c.r.looks {
		if l.blocked != "" {
			add(blockedMetric, string(node), string(l.blocked))
		}
	}
	return all
}
