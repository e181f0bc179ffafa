package e2e

import (
	"fmt"
	"time"

	"github.com/picket-dev/picket/test/internal/monitoring"
	"github.com/picket-dev/picket/test/lab"
)

func init() { register(scenario{name: "prometheus", shape: three, run: prometheus, soak: true}) }

// A real Prometheus, set up from the chart, watches a clean failover.
func prometheus(e *env) {
	setup, err := monitoring.FromChart(e.ctx)
	e.ok(err)
	server, err := setup.Start(e.ctx, e.Cluster, e.Node(lab.ControlPlane))
	e.ok(err)
	e.finally(func() { e.ok(server.Stop()) })
	await := func(count int, expr string) {
		e.Helper()
		e.until(fmt.Sprintf("%d series of %s", count, expr), func() error {
			series, err := server.Query(e.ctx, expr)
			if err == nil && len(series) != count {
				err = fmt.Errorf("there are %v", series)
			}
			return err
		})
	}

	victim := e.node(2)
	writer := e.writer(lab.Writer{Name: "writer", On: victim})
	e.client(lab.Client{Name: "client", On: e.node(3), Of: writer})
	await(6, `up == 1`)
	await(3, `picket_permit_source{source="grants", node=~"node-."} == 1`)
	await(0, `ALERTS{severity="critical"}`)
	since := time.Now()

	const fenced = `ALERTS{alertname="PicketNodeFenced", alertstate="firing", node="node-2"}`
	await(0, fenced)
	e.ok(e.Isolate(victim))
	await(1, `up{node="node-2"} == 0`)
	await(1, fenced)
	e.ordered(writer)
	e.ok(e.Restore(e.ctx))
	await(0, fenced)
	await(6, `sum by (phase) (increase(picket_phase_duration_seconds_count[5m])) > 0`)
	await(1, `increase(picket_fences_total{node="node-2", reason="Isolated"}[5m]) > 0`)
	await(1, `sum(increase(picket_flows_deleted_total[5m])) > 0`)

	// Not even pending: a page that only its `for` holds back would come with a longer cut.
	if pages, err := server.QuerySince(e.ctx, `ALERTS{severity="critical"}`, since); err != nil || len(pages) > 0 {
		e.Errorf("a clean failover set off %v (%v)", pages, err)
	}
	for _, query := range setup.Queries {
		if series, err := server.QuerySince(e.ctx, query, since); err != nil || len(series) == 0 {
			e.Errorf("the dashboard's query %s shows nothing (%v)", query, err)
		}
	}
}
