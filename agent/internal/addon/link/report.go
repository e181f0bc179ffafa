package link

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

type metrics struct{ lapsed, paused prometheus.Gauge }

func newMetrics(registry prometheus.Registerer) *metrics {
	return &metrics{
		lapsed: telemetry.NewGauge(registry, "picket_link_lapsed", "1 while this node has no permit from the upstream cluster."),
		paused: telemetry.NewGauge(registry, "picket_link_paused_pods", "Pods on this node that wait for the upstream cluster to confirm them."),
	}
}

func (l *inAgent) report(now core.Instant, paused int) {
	lapsed := now >= l.gate.Until
	l.metrics.lapsed.Set(telemetry.Flag(lapsed))
	l.metrics.paused.Set(float64(paused))
	// On a live link every new pod waits a moment, which is worth no Event.
	switch {
	case lapsed && !l.announced && paused > 0:
		l.announced = true
		l.tell(true, "LinkLapsed", fmt.Sprintf("The upstream cluster has not renewed its link in time; pausing the pods that depend on it (%d now)", paused))
	case !lapsed && l.announced:
		l.announced = false
		l.tell(false, "LinkRestored", "The upstream cluster renews its link again; the workloads that it confirms resume")
	}
}

func (l *inAgent) tell(warning bool, reason, message string) {
	e := events.Event{Node: l.Node, NodeUID: l.view.NodeUID, Warning: warning, Reason: reason, Message: message}
	e.Log(l.Log)
	l.Events.Record(e)
}
