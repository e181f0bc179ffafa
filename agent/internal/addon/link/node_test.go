package link

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

func TestARemovalEndsTheLinkButThawsNoPod(t *testing.T) {
	api := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(api.Close)
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: api.URL}})
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse([]byte("link: {namespaces: [jobs]}"))
	if err != nil {
		t.Fatal(err)
	}
	now := core.Instant(time.Hour)
	for permit, want := range map[time.Duration]core.Action{time.Second: core.Run, -time.Second: core.Pause} {
		log, dir := slog.New(slog.DiscardHandler), t.TempDir()
		start := func(standIn bool) *inAgent {
			host := addon.Host{Client: client, Events: events.NewRecorder(client, "test", log), Registry: prometheus.NewRegistry(), Log: log}
			return &inAgent{Agent: addon.Agent{Host: host, RunDir: dir, StandIn: standIn}}
		}
		before := start(false)
		before.gate = protocol.Gate{Pods: []protocol.Pod{{UID: "job", Linked: true, Workload: "w"}, {UID: "done", Linked: true, Leaving: true}}}
		before.gate.Permits = map[protocol.Key]core.Instant{"w": now.Add(permit)}
		before.saveGate()
		// The agent sees the removal, and a stand-in follows it after every permit has ended.
		for i, l := range []*inAgent{start(false), start(true)} {
			at := now.Add(time.Duration(i) * time.Minute)
			var demands core.Demands
			l.Step(t.Context(), at, &addon.View{Situation: core.Situation{Uninstall: true}, Config: &cfg}, &demands)
			c := core.NewAgent(now, core.Start{Settings: core.Settings{Timing: cfg.Timing}})
			c.SetDemands(at, demands)
			if order := c.Step(at).Order; order.Pods["job"] != want || order.Others != core.Run {
				t.Errorf("with %v of its permit left, process %d orders %+v", permit, i, order)
			}
		}
	}
}
