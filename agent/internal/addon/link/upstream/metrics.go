package upstream

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// metrics counts what `picket link` does, and reads the links' state at each scrape.
type metrics struct {
	registry                    *prometheus.Registry
	renewals, removed, filtered *prometheus.CounterVec
	up, age, workloads          *prometheus.Desc
	status                      func() Status
}

func newMetrics(s *server) *metrics {
	registry := telemetry.NewRegistry()
	m := &metrics{
		registry: registry, status: s.status,
		renewals:  telemetry.NewCounters(registry, "picket_link_renewals_total", "Attempts to renew the link.", "link", "kind", "outcome"),
		removed:   telemetry.NewCounters(registry, "picket_link_removed_total", "Stale copies of workloads that were removed from the worker.", "link"),
		filtered:  telemetry.NewCounters(registry, "picket_link_filtered_nodes_total", "Nodes of the partition that the extender has refused.", "link"),
		up:        prometheus.NewDesc("picket_link_up", "1 while a write to the downstream has committed within the term.", []string{"link", "kind"}, nil),
		age:       prometheus.NewDesc("picket_link_write_age_seconds", "Time since the last committed write was sent.", []string{"link", "kind"}, nil),
		workloads: prometheus.NewDesc("picket_link_workloads", "Workloads assigned to the worker: confirmed, or waiting for their last copy to stop.", []string{"link", "state"}, nil),
	}
	registry.MustRegister(telemetry.Gauges(m.gather))
	return m
}

func (m *metrics) gather(gauge telemetry.AddGauge) {
	for _, l := range m.status().Links {
		gauge(m.up, telemetry.Flag(l.Up), l.Name, string(l.Kind))
		if l.Age != 0 {
			gauge(m.age, l.Age.Seconds(), l.Name, string(l.Kind))
		}
		if l.Kind == KindWorker {
			gauge(m.workloads, float64(l.Confirmed), l.Name, "confirmed")
			gauge(m.workloads, float64(l.Waiting), l.Name, "waiting")
		}
	}
}
