package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
)

// expectSeries compares the gauges, and the sums of the histograms that have any.
func expectSeries(t *testing.T, registry *prometheus.Registry, want ...string) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, family := range families {
		for _, metric := range family.Metric {
			words := []string{strings.TrimPrefix(family.GetName(), "picket_")}
			for _, label := range metric.Label {
				words = append(words, label.GetValue())
			}
			if value := metric.Gauge.GetValue() + metric.Histogram.GetSampleSum(); value != 0 {
				got = append(got, fmt.Sprint(strings.Join(words, ","), " ", value))
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func censusNode(name, os string, tainted bool) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: os}}}
	node.Spec.Taints, _ = marks.Taints(node, core.Marks{Tainted: tainted})
	return node
}

func TestCensusFollowsAFailover(t *testing.T) {
	registry := prometheus.NewRegistry()
	c := newCensus(registry)
	at := func(second int) core.Instant { return core.Instant(time.Duration(second) * time.Second) }
	self := core.Self{Node: "a"}

	c.setNode(at(1), censusNode("a", "linux", false))
	c.setNode(at(1), censusNode("w", "windows", false))
	expectSeries(t, registry, "node_state,a,NoAgent,disarmed 1")

	c.setLease(at(2), &core.Record{Self: self, State: core.Armed})
	c.setNode(at(10), censusNode("a", "linux", true))
	expectSeries(t, registry, "node_state,a,,armed 1")

	revoked := core.Record{Self: self, State: core.Revoked, Reason: core.ReasonIsolated, Released: []core.ReleasedPod{{UID: "p"}}}
	c.setLease(at(15), &revoked)
	revoked.Released[0].Deleted = true
	c.setLease(at(16), &revoked)
	c.setLease(at(17), &revoked)
	c.setLease(at(30), &core.Record{Self: self, State: core.Armed, Fences: 1, Settling: core.ReasonLeftovers})
	expectSeries(t, registry, "node_readmission_waiting,a,Leftovers 1", "node_recent_fences,a 1", "node_state,a,,armed 1",
		"phase_duration_seconds,release 1", "phase_duration_seconds,revoke 5")

	c.setNode(at(42), censusNode("a", "linux", false))
	c.keepNodes(nil)
	c.dropLease("a")
	expectSeries(t, registry, "phase_duration_seconds,readmit 12", "phase_duration_seconds,release 1", "phase_duration_seconds,revoke 5")
}

func TestCensusTimesNothingThatItDidNotSeeBegin(t *testing.T) {
	registry := prometheus.NewRegistry()
	c := newCensus(registry)
	c.setNode(1, censusNode("a", "linux", true))
	c.setLease(2, &core.Record{Self: core.Self{Node: "a"}, State: core.Revoked, Incomplete: true})
	c.setLease(2, &core.Record{Self: core.Self{Node: "b"}, State: core.Disarmed, WouldFence: core.ReasonLeaseLost})
	expectSeries(t, registry, "node_fence_incomplete,a 1", "node_state,a,,revoked 1", "node_state,b,,disarmed 1", "node_would_fence,b,LeaseLost 1")
}

func TestCensusReportsVolumes(t *testing.T) {
	registry := prometheus.NewRegistry()
	c := newCensus(registry)
	node := censusNode("a", "linux", true)
	node.Spec.Taints, _ = marks.Taints(node, core.Marks{Tainted: true, Blocklisted: true})
	c.setNode(1, node)
	c.setLease(2, &core.Record{
		Self: core.Self{Node: "a"}, State: core.Armed,
		Unfenceable: []core.UnfenceablePod{{UID: "1", Reason: core.ReasonNoShutdown}, {UID: "2", Reason: core.ReasonNoShutdown}},
		Stuck:       []core.StuckVolume{{Volume: "data", Remedy: "reset it"}, {Volume: "data", Remedy: "reset it"}},
	})
	expectSeries(t, registry, "node_blocklisted,a 1", "node_readmission_waiting,a,Blocklisted 1", "node_state,a,,armed 1",
		"node_stuck_volume,a,reset it,data 1", "node_unfenceable_pods,a,NoShutdown 2")
}
