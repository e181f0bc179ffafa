// Package reschedule moves pods that keep failing on a node, and steers their replacements
// elsewhere. It runs in a process of its own, so that it shares no memory, rights or API
// priority with the release path. Every replica acts; conditional writes keep them in step.
package reschedule

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// component names the Service, the Secret, the webhook's configuration and the Events' source.
const component = "picket-rescheduler"

// stepTimeout lets each write of a move get past a slow webhook: two rehearsals, the record, the eviction and its Event.
const stepTimeout = 5 * kube.WriteTimeout

// Options are the rescheduler's settings.
type Options struct {
	// Namespace is picket's own. Kubeconfig may be empty.
	Namespace, Kubeconfig string
	// Failures of one container within Window move its pod.
	Failures int
	Window   time.Duration
	// MaxMoves is how often a workload is moved before it is left alone.
	MaxMoves int
	// Remember is how long after the last move the nodes tried are avoided.
	Remember time.Duration
	// Patience is how long a steered pod may find no node.
	Patience                 time.Duration
	WebhookPort, MetricsPort uint16
	LogLevel                 slog.Level
}

func (o Options) check() error {
	switch {
	case o.Failures < 1 || o.MaxMoves < 1:
		return fmt.Errorf("--failures is %d and --max-moves is %d; both must be at least 1", o.Failures, o.MaxMoves)
	case o.Window < time.Second || o.Patience < time.Second:
		return fmt.Errorf("--window is %s and --patience is %s; both must be at least 1s", o.Window, o.Patience)
	case o.Remember < 2*o.Window:
		return fmt.Errorf("--remember is %s; under twice --window, a workload could forget one node before it has failed on the next", o.Remember)
	case o.WebhookPort == o.MetricsPort:
		return fmt.Errorf("--webhook-port and --metrics-port are both %d", o.WebhookPort)
	}
	return nil
}

type rescheduler struct {
	Options
	log         *slog.Logger
	client      *kube.Client
	store       store
	metrics     metrics
	certificate atomic.Pointer[tls.Certificate]

	mu      sync.Mutex
	pods    map[types.UID]*history
	records map[string]*record
}

// Run is one replica. It returns when ctx ends.
func Run(ctx context.Context, opts Options) error {
	if err := opts.check(); err != nil {
		return err
	}
	log, flush := telemetry.NewLogger(os.Stderr, opts.LogLevel)
	defer flush()
	client, err := kube.New(kube.Options{Kubeconfig: opts.Kubeconfig, UserAgent: component + "/" + telemetry.Version, Logger: log})
	if err != nil {
		return err
	}
	registry := telemetry.NewRegistry()
	r := &rescheduler{Options: opts, log: log, client: client, store: store{client.ConfigMaps(opts.Namespace)}, metrics: newMetrics(registry)}

	log.Info("Started", "version", telemetry.Version)
	go telemetry.Serve(ctx, opts.MetricsPort, telemetry.Routes(registry, func() error { return nil }, r.ready), log)
	go client.Run(ctx)
	go r.keepCertificate(ctx)
	go r.watchPods(ctx)
	go r.watchRecords(ctx)
	go r.tendPods(ctx)
	go r.tendRecords(ctx)
	return r.serveWebhook(ctx)
}

func (r *rescheduler) ready() error {
	if r.certificate.Load() == nil {
		return errors.New("the webhook has no certificate yet")
	}
	return nil
}

// try runs one step, and reports whether it worked. A race lost to another replica is no error.
func (r *rescheduler) try(ctx context.Context, complaint string, step func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := step(ctx)
	if kube.Ignore(err, kube.Conflict) != nil {
		r.metrics.errors.Inc()
		r.log.Warn(complaint, "error", err)
	}
	return err == nil
}
