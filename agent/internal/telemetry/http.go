package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/picket-dev/picket/agent/internal/clock"
)

// NewRegistry returns a registry with the metrics that every process has.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "picket_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": Version},
	})
	build.Set(1)
	registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Routes returns /metrics, /healthz and /readyz. A check's error is shown to the caller.
func Routes(registry *prometheus.Registry, healthy, ready func() error) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	for path, check := range map[string]func() error{"/healthz": healthy, "/readyz": ready} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = fmt.Fprintln(w, "ok")
		})
	}
	return mux
}

// Serve answers on the port until ctx ends. A port that is taken is tried again
// and again: it is no reason to leave a node without its agent.
func Serve(ctx context.Context, port uint16, routes http.Handler, log *slog.Logger) {
	server := &http.Server{
		Addr: fmt.Sprintf(":%d", port), Handler: routes,
		ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	for attempt := 0; ; attempt++ {
		err := server.ListenAndServe()
		if !clock.Sleep(ctx, time.Second) {
			return
		}
		if attempt%60 == 1 {
			log.Error("Cannot serve metrics and health", "port", port, "error", err)
		}
	}
}

// Flag is the value of a gauge that says yes or no.
func Flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
