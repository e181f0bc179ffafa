package upstream

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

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
