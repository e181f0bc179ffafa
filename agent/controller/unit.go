package controller

import (
	"context"
	"os"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry/service"
)

const (
	presenceRenewal  = 20 * time.Second
	presenceRetry    = time.Second
	presenceDuration = 3 * presenceRenewal
	farewellTimeout  = 2 * time.Second
)

// showPresence tells systemd and `picket status` of the replica until ctx ends. The
// function that it returns waits until both have been told of that too.
func (r *replica) showPresence(ctx context.Context) (wait func()) {
	// The unit is ready without the API, because waiting for the API could hold up the host's boot.
	go service.Notify(ctx, r.log, func() service.Pulse {
		pulse := service.Pulse{Ready: true, TurnedAt: core.Instant(r.turnedAt.Load()), Status: "watching Leases"}
		if err := r.ready(); err != nil {
			pulse.Status = err.Error()
		}
		return pulse
	})
	host, err := os.Hostname()
	if inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""; inPod || err != nil {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.keepPresence(ctx, strings.ToLower(host))
	}()
	return func() { <-done }
}

// keepPresence renews a Lease that is only for people to count. It elects nobody.
func (r *replica) keepPresence(ctx context.Context, host string) {
	failing := false
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		if pause = presenceRetry; r.ready() != nil {
			continue
		}
		err := r.writePresence(ctx, kube.WriteTimeout, host, coordinationv1.LeaseSpec{
			HolderIdentity: &host, RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(presenceDuration.Seconds())),
		})
		if err != nil && !failing && ctx.Err() == nil {
			r.log.Warn("Cannot renew the Lease by which picket status counts this replica", "error", err)
		}
		if failing, pause = err != nil, presenceRenewal; failing {
			pause = presenceRetry
		}
	}
	// If this fails, the Lease runs out by itself.
	_ = r.writePresence(context.WithoutCancel(ctx), farewellTimeout, host, coordinationv1.LeaseSpec{})
}

func (r *replica) writePresence(ctx context.Context, timeout time.Duration, host string, spec coordinationv1.LeaseSpec) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	leases, name := r.client.Leases(r.opts.Namespace), "picket-controller."+host
	lease, err := leases.Get(ctx, name)
	switch {
	case kube.Classify(err) == kube.NotFound:
		labels := map[string]string{"app.kubernetes.io/name": "picket", "app.kubernetes.io/component": "controller"}
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: spec})
	case err == nil:
		lease.Spec = spec
		_, err = leases.Update(ctx, lease)
	}
	return err
}
