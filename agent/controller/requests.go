package controller

import (
	"context"

	"github.com/picket-dev/picket/agent/internal/addon/requests"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// serveRequests deals with requested fences. It has connections of its own, and shares
// no lock and no state with the release path, which goes on whatever happens here.
func (r *replica) serveRequests(ctx context.Context) {
	cfg := r.config.Load()
	client, err := kube.New(kube.Options{
		Kubeconfig: r.opts.Kubeconfig, Direct: true, Servers: cfg.APIServers,
		UserAgent: "picket-controller/" + telemetry.Version, Logger: r.log,
	})
	if err == nil {
		go client.Run(ctx)
		err = requests.Run(ctx, requests.Options{
			Client: client, Namespace: r.opts.Namespace, Registry: r.metrics.registry, Log: r.log,
			Policy: func() config.Requests { return r.currentConfig().Requests },
		})
	}
	if err != nil {
		r.log.Error("This replica cannot deal with requested fences", "error", err)
	}
}
