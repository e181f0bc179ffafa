package agent

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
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

// leases makes the agent's requests on Leases. They wait for the API, and so run outside the loop.
type leases struct {
	*process
	// last is how the last request on the node's own Lease ended. It belongs to the loop.
	last kube.Outcome
}

func (l *leases) api() kube.Resource[coordinationv1.Lease] { return l.client.Leases(l.opts.Namespace) }

func (l *leases) write(ctx context.Context, timeout time.Duration, lease core.Lease, nodeGone bool) {
	if orphan := nodeGone && lease.Version == ""; orphan || lease.NodeUID == "" {
		// A Lease belongs to its Node, and without one would be collected at once.
		l.tell(ctx, func(now core.Instant, c *core.Agent) { c.Wrote(now, core.Refused, "", "") })
		return
	}
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	write := l.api().Update
	if lease.Version == "" {
		write = l.api().Create
	}
	stored, err := write(request, codec.EncodeLease(lease, time.Now()))
	result := kube.Classify(err)
	l.metrics.writes.WithLabelValues(result.String()).Inc()
	if result == kube.NotFound && lease.Version == "" {
		result = kube.Refused // The namespace is gone.
	}
	if err != nil {
		stored = &coordinationv1.Lease{}
	}
	l.tell(ctx, func(now core.Instant, c *core.Agent) {
		l.noteAPI(result, err)
		c.Wrote(now, outcomes[result], core.LeaseUID(stored.UID), stored.ResourceVersion)
	})
}

func (l *leases) read(ctx context.Context, timeout time.Duration, name core.NodeName, learn func(core.NodeName, netip.AddrPort)) {
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	object, err := l.api().Get(request, string(name))
	result := kube.Classify(err)
	outcome := outcomes[result]
	var lease core.Lease
	if err == nil {
		var ok bool
		if lease, ok = l.decode(object); !ok {
			outcome = core.Unreadable
		}
	}
	l.tell(ctx, func(now core.Instant, c *core.Agent) {
		if name == l.name() && err != nil {
			l.noteAPI(result, err)
		}
		learn(name, lease.Address)
		c.Read(now, name, outcome, lease)
	})
}

func (l *leases) decode(object *coordinationv1.Lease) (core.Lease, bool) {
	lease, err := codec.DecodeLease(object)
	if err != nil {
		l.metrics.rejected.Count(telemetry.InputLease, err)
		l.log.Debug("Ignored a Lease", "lease", object.Name, "error", err)
	}
	return lease, err == nil
}

func (l *leases) readKubelet(ctx context.Context, timeout time.Duration) {
	request, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var version string
	lease, err := l.client.Leases(corev1.NamespaceNodeLease).Get(request, l.opts.Node)
	if err == nil {
		version = lease.ResourceVersion
	}
	l.tell(ctx, func(now core.Instant, c *core.Agent) { c.ReadKubelet(now, outcomes[kube.Classify(err)], version) })
}

// localPatience is how long the machine's own apiserver gets to read from etcd.
const localPatience = 2 * time.Second

// readLocal asks the apiserver at the node's own address for the kubelet's Lease, if there is such an apiserver.
func (l *leases) readLocal(ctx context.Context, node netip.Addr) {
	outcome := core.Missing
	if pinned, found := l.client.Only(ctx, node); found {
		request, cancel := context.WithTimeout(pinned, localPatience)
		defer cancel()
		_, err := l.client.Leases(corev1.NamespaceNodeLease).Get(request, l.opts.Node)
		// One that does not listen is restarting, and has not lost etcd.
		if !errors.Is(err, syscall.ECONNREFUSED) {
			outcome = outcomes[kube.Classify(err)]
		}
	}
	l.tell(ctx, func(_ core.Instant, c *core.Agent) { c.ReadLocalAPI(outcome) })
}

// noteAPI logs when access to the node's Lease is lost and regained, not every attempt.
func (l *leases) noteAPI(result kube.Outcome, err error) {
	if result == kube.Conflict || result == kube.NotFound || result == l.last {
		return
	}
	l.last = result
	if err != nil {
		l.log.Warn("Cannot renew this node's Lease", "outcome", result.String(), "error", err)
	} else {
		l.log.Info("Renewed this node's Lease again")
	}
}

// watchRevoked follows the Leases that are revoked, which mostly are none.
func (l *leases) watchRevoked(ctx context.Context) {
	sweeper := survivor.New(l.metrics.countingFlows(fence.Disconnect), l.metrics.countingFlows(fence.DisconnectUnanswered), l.log)
	go sweeper.Run(ctx)
	update := func(object *coordinationv1.Lease) {
		lease, ok := l.decode(object)
		if !ok {
			return
		}
		written := object.Spec.RenewTime
		sweeper.Released(lease.Node, lease.Released, written != nil && time.Since(written.Time) > staleRelease)
		if object.Name == l.opts.Node && lease.Renewed != lease.Revision {
			// A watch may lag, so this is only a cue to read.
			l.tell(ctx, func(_ core.Instant, c *core.Agent) { c.Doubt() })
		}
	}
	l.api().Mirror(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel + "=" + string(core.Revoked)}, kube.Handler[coordinationv1.Lease]{
		Replace: kube.Each(update),
		Update:  update,
		Delete:  func(object *coordinationv1.Lease) { sweeper.Forget(core.NodeName(object.Name)) },
	})
}
