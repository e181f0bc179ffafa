package agent

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/survivor"
	"github.com/picket-dev/picket/agent/internal/telemetry"
	"github.com/picket-dev/picket/fence"
)

// staleRelease is the age at which a release is old news to an agent that hears
// of it for the first time. It is measured by wall clocks, and decides only
// whether conntrack is cleaned up.
const staleRelease = 2 * time.Minute

var outcomes = map[kube.Outcome]core.Outcome{
	kube.OK: core.OK, kube.Conflict: core.Conflict, kube.NotFound: core.Missing, kube.Refused: core.Refused, kube.Failed: core.Failed,
}

func (n *node) leases() kube.Resource[coordinationv1.Lease] { return n.client.Leases(n.opts.Namespace) }

func (n *node) writeLease(ctx context.Context, timeout time.Duration, lease core.Lease, nodeGone bool) {
	if lease.NodeUID == "" || nodeGone && lease.Version == "" {
		// A Lease belongs to its Node, and without one would be collected at once.
		n.tell(ctx, func(now core.Instant) { n.core.Wrote(now, core.Refused, "", "") })
		return
	}
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	write := n.leases().Update
	if lease.Version == "" {
		write = n.leases().Create
	}
	stored, err := write(request, codec.EncodeLease(lease, time.Now()))
	result := kube.Classify(err)
	n.metrics.writes.WithLabelValues(result.String()).Inc()
	if result == kube.NotFound && lease.Version == "" {
		result = kube.Refused // The namespace is gone.
	}
	if err != nil {
		stored = &coordinationv1.Lease{}
	}
	n.tell(ctx, func(now core.Instant) {
		n.noteAPI(result, err)
		n.core.Wrote(now, outcomes[result], core.LeaseUID(stored.UID), stored.ResourceVersion)
	})
}

func (n *node) readLease(ctx context.Context, timeout time.Duration, name core.NodeName) {
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	object, err := n.leases().Get(request, string(name))
	result := kube.Classify(err)
	outcome := outcomes[result]
	var lease core.Lease
	if err == nil {
		var ok bool
		if lease, ok = n.decode(object); !ok {
			outcome = core.Unreadable
		}
	}
	n.tell(ctx, func(now core.Instant) {
		if name == core.NodeName(n.opts.Node) && err != nil {
			n.noteAPI(result, err)
		}
		n.peers.learn(name, lease.Address)
		n.core.Read(now, name, outcome, lease)
	})
}

func (n *node) decode(object *coordinationv1.Lease) (core.Lease, bool) {
	lease, err := codec.DecodeLease(object)
	if err != nil {
		n.metrics.rejected.Count(telemetry.InputLease, err)
		n.log.Debug("Ignored a Lease", "lease", object.Name, "error", err)
	}
	return lease, err == nil
}

func (n *node) readKubelet(ctx context.Context, timeout time.Duration) {
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var version string
	lease, err := n.client.Leases(corev1.NamespaceNodeLease).Get(request, n.opts.Node)
	if err == nil {
		version = lease.ResourceVersion
	}
	n.tell(ctx, func(now core.Instant) { n.core.ReadKubelet(now, outcomes[kube.Classify(err)], version) })
}

// noteAPI logs when access to the node's Lease is lost and regained, not every attempt.
func (n *node) noteAPI(result kube.Outcome, err error) {
	if result == kube.Conflict || result == kube.NotFound || result == n.view.api {
		return
	}
	n.view.api = result
	if err != nil {
		n.log.Warn("Cannot renew this node's Lease", "outcome", result.String(), "error", err)
	} else {
		n.log.Info("Renewed this node's Lease again")
	}
}

// watchRevoked follows the Leases that are revoked, which mostly are none.
func (n *node) watchRevoked(ctx context.Context) {
	sweeper := survivor.New(n.metrics.countingFlows(fence.Disconnect), n.metrics.countingFlows(fence.DisconnectUnanswered), n.log)
	go sweeper.Run(ctx)
	update := func(object *coordinationv1.Lease) {
		lease, ok := n.decode(object)
		if !ok {
			return
		}
		written := object.Spec.RenewTime
		sweeper.Released(lease.Node, lease.Released, written != nil && time.Since(written.Time) > staleRelease)
		if object.Name == n.opts.Node && lease.Renewed != lease.Revision {
			// A watch may lag, so this is only a cue to read.
			n.tell(ctx, func(core.Instant) { n.core.Doubt() })
		}
	}
	n.leases().Mirror(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel + "=" + string(core.Revoked)}, kube.Handler[coordinationv1.Lease]{
		Replace: kube.Each(update),
		Update:  update,
		Delete:  func(object *coordinationv1.Lease) { sweeper.Forget(core.NodeName(object.Name)) },
	})
}
