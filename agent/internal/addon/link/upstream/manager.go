package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Where Kueue's manifest and chart keep its settings.
const (
	kueueConfigMap = "kueue-manager-config"
	kueueConfigKey = "controller_manager_config.yaml"
)

// manager reads what a MultiKueue manager has decided.
type manager struct {
	*server
	workloads kube.Resource[kueue.Workload]
	clusters  kube.Resource[kueue.Cluster]

	// reading is held throughout a reading, which so serves every link that waits for one.
	reading  sync.Mutex
	snapshot protocol.Snapshot
}

func newManager(s *server) *manager {
	return &manager{server: s, workloads: kueue.Workloads(s.client, metav1.NamespaceAll), clusters: kueue.Clusters(s.client)}
}

// snapshotAfter returns assignments that were read after the given time (rule 1).
func (m *manager) snapshotAfter(ctx context.Context, after core.Instant) (protocol.Snapshot, error) {
	m.reading.Lock()
	defer m.reading.Unlock()
	if m.snapshot.Asked > after {
		return m.snapshot, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.Timing.Term/2)
	defer cancel()
	asked := clock.Now()
	all, err := m.workloads.List(ctx, metav1.ListOptions{})
	if err != nil {
		return protocol.Snapshot{}, fmt.Errorf("list the manager's Workloads: %w", err)
	}
	assignments := make(map[protocol.Key]protocol.Assignment, len(all))
	for _, w := range all {
		// Those that have ended would only fill the Lease.
		if w.DeletionTimestamp == nil && !w.Status.Finished() {
			assignments[protocol.KeyOf(w.Namespace, w.Name)] = kueue.Assignment(w)
		}
	}
	m.snapshot = m.snapshot.Next(asked, clock.Now(), assignments, m.config.Timing)
	return m.snapshot, nil
}

// discover keeps one link for each MultiKueueCluster.
func (m *manager) discover(ctx context.Context) {
	for ok := true; ok; ok = clock.Sleep(ctx, m.config.Timing.Interval()) {
		request, cancel := m.request(ctx)
		clusters, err := m.clusters.List(request, metav1.ListOptions{})
		cancel()
		m.mu.Lock()
		if m.blind = nil; err != nil {
			m.blind = fmt.Errorf("list the MultiKueueClusters: %w", err)
		} else {
			m.setWorkers(ctx, clusters)
		}
		m.mu.Unlock()
	}
}

func (m *manager) setWorkers(ctx context.Context, clusters []*kueue.Cluster) {
	sources := map[string]source{}
	for _, c := range clusters {
		from := c.Spec.ClusterSource.KubeConfig
		sources[c.Name] = source{from.LocationType, from.Location}
	}
	for name, d := range m.workers {
		if from, ok := sources[name]; !ok || from != d.source {
			d.stop()
			delete(m.workers, name)
			m.log.Info("Ended a link whose MultiKueueCluster has changed or gone", "link", name)
		}
	}
	for name, from := range sources {
		if m.workers[name] == nil {
			own, stop := context.WithCancel(ctx)
			d := &downstream{server: m.server, name: name, kind: KindWorker, source: from, stop: stop, credentials: m.credentials(from)}
			m.workers[name] = d
			go d.run(own)
		}
	}
}

// checkSettings compares the config with Kueue's own, where that is to be had.
func (m *manager) checkSettings(ctx context.Context) error {
	ctx, cancel := m.request(ctx)
	defer cancel()
	settings, err := m.client.ConfigMaps(m.config.MultiKueue.Namespace).Get(ctx, kueueConfigMap)
	if err != nil {
		m.log.Warn("Cannot read Kueue's settings; going by link.multiKueue in the config", "error", err)
		return nil
	}
	if err := fits(m.config, settings.Data[kueueConfigKey]); err != nil {
		return fmt.Errorf("ConfigMap %s/%s: %w", settings.Namespace, settings.Name, err)
	}
	return nil
}

func fits(l config.Link, kueueSettings string) error {
	var settings struct {
		MultiKueue struct {
			Origin  string        `yaml:"origin"`
			Timeout time.Duration `yaml:"workerLostTimeout"`
		} `yaml:"multiKueue"`
	}
	if err := yaml.Unmarshal([]byte(kueueSettings), &settings); err != nil {
		return err
	}
	if timeout := cmp.Or(settings.MultiKueue.Timeout, config.KueueTimeout); l.Timing.Wait() >= timeout {
		return fmt.Errorf("link's term + margin is %v, which does not fit inside Kueue's workerLostTimeout of %v; shorten them, or raise the timeout", l.Timing.Wait(), timeout)
	}
	if origin := cmp.Or(settings.MultiKueue.Origin, config.KueueOrigin); origin != l.MultiKueue.Origin {
		return fmt.Errorf("the origin there is %q, and link.multiKueue.origin is %q; make them the same", origin, l.MultiKueue.Origin)
	}
	return nil
}

// sweep removes a worker's copies that the manager no longer wants there. They cannot run
// twice without it, since nothing confirms them. But Kueue, once it has reconnected, would
// keep the older copy, or take its failure for the result, and a deactivated copy can
// keep it from dispatching the job at all.
func (d *downstream) sweep(ctx context.Context, remote *kube.Client) {
	defer d.sweeping.Store(false)
	if err := d.removeStale(ctx, remote); err != nil && ctx.Err() == nil {
		d.log.Warn("Cannot remove stale copies; will try again", "link", d.name, "error", err)
	}
}

func (d *downstream) removeStale(ctx context.Context, remote *kube.Client) error {
	ctx, cancel := context.WithTimeout(ctx, d.config.Timing.Term)
	defer cancel()
	copies, err := kueue.Workloads(remote, metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: kueue.OriginLabel + "=" + d.config.MultiKueue.Origin})
	if err != nil {
		return err
	}
	snapshot, err := d.manager.snapshotAfter(ctx, 0)
	if err != nil {
		return err
	}
	var errs []error
	for _, w := range copies {
		// A copy without an owner is a mere nomination, and has no job.
		if len(w.OwnerReferences) == 0 || snapshot.Cluster(protocol.KeyOf(w.Namespace, w.Name)) == d.name {
			continue
		}
		// The original is read after the copy, so a copy that was just made is not taken for stale.
		original, err := kueue.Workloads(d.client, w.Namespace).Find(ctx, w.Name)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		if original != nil && d.mayBe(original.Status.ClusterName) {
			continue
		}
		if why := stale(d.name, w, original); why != "" {
			if d.dryRun {
				d.log.Info("Without dryRun a stale copy would be removed", "link", d.name, "namespace", w.Namespace, "workload", w.Name, "reason", why)
			} else if err := kueue.Remove(ctx, remote, w); err != nil {
				errs = append(errs, err)
			} else if w.DeletionTimestamp == nil {
				d.metrics.removed.WithLabelValues(d.name).Inc()
				d.log.Info("Removed a stale copy", "link", d.name, "namespace", w.Namespace, "workload", w.Name, "reason", why)
			}
		}
	}
	return errors.Join(errs...)
}

// mayBe reports whether the link of that name may lead to the same cluster, as when each
// team has a kubeconfig of its own. One that has never been renewed may.
func (d *downstream) mayBe(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	other := d.workers[name]
	return other != nil && (other.current().cluster == "" || other.current().cluster == d.current().cluster)
}

// stale says why a cluster's copy has to go, or returns "". original is nil if the
// manager has none. While it is assigned nowhere, Kueue may yet take the copy back.
func stale(cluster string, copied, original *kueue.Workload) string {
	if original == nil {
		return "the manager no longer has it"
	}
	switch now := kueue.Assignment(original); {
	case now.Cluster == cluster:
	case now.Cluster != "":
		return "it is assigned to " + now.Cluster
	case now.Evictions > 0 && copied.Status.Failed():
		return "it failed after the manager had taken it back"
	case copied.Status.DeactivatedByManager() && !original.Status.Evicted():
		// Kueue 0.17.0 deletes such a copy only if it looks while the original has no quota,
		// and dispatches nothing while the copy exists. During the eviction the copy must
		// stay, because its job is how the manager learns that no pod is active.
		return "it was deactivated for an eviction that is over"
	}
	return ""
}
