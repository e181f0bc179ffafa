// Package upstream is `picket link`. It renews a Lease in each downstream cluster,
// publishes the state of those links, and serves the scheduler extender.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// Options says where `picket link` finds things.
type Options struct {
	// Namespace is picket's own, here and in every downstream.
	Namespace              string
	ConfigFile, Kubeconfig string
	LogLevel               slog.Level
}

// server is a running `picket link`.
type server struct {
	namespace string
	config    config.Link
	dryRun    bool
	log       *slog.Logger
	// client reaches the upstream's own API.
	client  *kube.Client
	metrics *metrics
	manager *manager
	// partitions never changes.
	partitions []*downstream
	// filters holds a token for each request that the extender is serving.
	filters chan struct{}

	mu      sync.Mutex
	workers map[string]*downstream
	// blind is why the workers cannot be listed.
	blind error
}

// Run returns when ctx ends, or at once if the settings are unsafe.
func Run(ctx context.Context, opts Options) error {
	cfg, err := config.Load(opts.ConfigFile)
	if err != nil {
		return err
	}
	if !cfg.Link.Upstream() {
		return errors.New("there is nothing to link: set link.multiKueue or link.partitions in the file that --config names")
	}
	log, flush := telemetry.NewLogger(os.Stderr, opts.LogLevel)
	defer flush()
	s := &server{namespace: opts.Namespace, config: cfg.Link, dryRun: cfg.DryRun, log: log, workers: map[string]*downstream{}, filters: make(chan struct{}, maxFilters)}
	s.metrics = newMetrics(s)
	if s.client, err = s.connect(kube.Options{Kubeconfig: opts.Kubeconfig}); err != nil {
		return err
	}
	for _, p := range s.config.Partitions {
		d := &downstream{server: s, name: p.Name, kind: KindPartition, nodes: p.Nodes, credentials: fromFile(p.Kubeconfig)}
		if err := d.reconnect(ctx); err != nil {
			return fmt.Errorf("partition %s: %w", p.Name, err)
		}
		s.partitions = append(s.partitions, d)
	}
	if s.config.MultiKueue != nil {
		s.manager = newManager(s)
		if err := s.manager.checkSettings(ctx); err != nil {
			return err
		}
		s.blind = errors.New("the workers have not been listed yet")
		go s.manager.discover(ctx)
	}
	for _, d := range s.partitions {
		go d.run(ctx)
	}
	log.Info("Started", "version", telemetry.Version, "term", s.config.Timing.Term, "margin", s.config.Timing.Margin)
	go s.publish(ctx)
	routes := telemetry.Routes(s.metrics.registry, func() error { return nil }, s.ready)
	routes.HandleFunc("POST /filter", s.filter)
	routes.HandleFunc("GET /status", s.serveStatus)
	telemetry.Serve(ctx, s.config.Port, routes, log)
	return nil
}

// connect never discovers apiservers: a link must take the upstream's own route.
func (s *server) connect(o kube.Options) (*kube.Client, error) {
	o.UserAgent, o.Logger = "picket-link/"+telemetry.Version, s.log
	return kube.New(o)
}

// ready keeps the scheduler from a replica that would refuse nodes only because it is new.
func (s *server) ready() error {
	for _, d := range s.partitions {
		if d.state.Load() == nil {
			return fmt.Errorf("partition %s has not been tried yet", d.name)
		}
	}
	return nil
}

func (s *server) downstreams() (all []*downstream, blind error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.workers)) {
		all = append(all, s.workers[name])
	}
	return append(all, s.partitions...), s.blind
}
