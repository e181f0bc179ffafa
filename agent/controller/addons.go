package controller

import (
	"context"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// runAddon gives an add-on connections of its own. It shares no lock and no queue with
// the release of pods, which goes on whatever happens here.
func (r *replica) runAddon(ctx context.Context, name string, run addon.InController) {
	client, err := kube.New(kube.Options{
		Kubeconfig: r.opts.Kubeconfig, Direct: true, Servers: r.config.Load().APIServers,
		UserAgent: "picket-controller/" + telemetry.Version, Logger: r.log,
	})
	if err == nil {
		recorder := events.NewRecorder(client, "picket-controller", r.log)
		go client.Run(ctx)
		go recorder.Run(ctx)
		err = run(ctx, addon.Host{Namespace: r.opts.Namespace, Client: client, Events: recorder, Registry: r.metrics.registry, Log: r.log}, r.currentConfig)
	}
	if err != nil {
		r.log.Error("This replica cannot run an add-on", "addon", name, "error", err)
	}
}
