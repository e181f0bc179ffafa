package override

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Watching is told how long the watch for signs of life takes, and what is at stake,
// while there is still time to interrupt it.
type Watching func(vigil time.Duration, warning string)

// revoked is a revocation that has committed, and the warning that stood at the time.
type revoked struct {
	core.Lease
	warning string
}

// revoke watches the node for signs of life, and if it gives none revokes its Lease.
// The operator's word is stored nowhere: it is spent on this one conditional write,
// or lapses.
func (c Cluster) revoke(ctx context.Context, node core.NodeName, watching Watching) (revoked, error) {
	first, err := c.sight(ctx, node, true)
	if err == nil {
		err = first.fit()
	}
	if err != nil {
		return revoked{}, err
	}
	watching(first.vigil(), first.warning())
	for end := clock.Now().Add(first.vigil()); ; {
		if !clock.Sleep(ctx, pollPause) {
			return revoked{}, ctx.Err()
		}
		over := clock.Now() >= end
		// One deadline covers the last look and the write, so stale evidence is never acted on.
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		lease, err := c.look(request, first, over)
		cancel()
		// After a conflict, the next look shows whether it was the node that wrote.
		if err != nil && kube.Classify(err) != kube.Conflict || err == nil && over {
			return lease, err
		}
	}
}

// look compares the node with how it first was, and at the end of the vigil revokes its Lease.
func (c Cluster) look(ctx context.Context, first sighting, over bool) (revoked, error) {
	s, err := c.sight(ctx, first.lease.Node, over)
	if err == nil {
		err = s.signOfLife(first)
	}
	if err != nil || !over {
		return revoked{}, err
	}
	if err := s.heard(first); err != nil {
		return revoked{}, err
	}
	lease := s.revocation()
	switch _, err := c.Client.Leases(c.Namespace).Update(ctx, codec.EncodeLease(lease, time.Now())); kube.Classify(err) {
	case kube.OK:
	case kube.Failed:
		return revoked{}, errors.Join(fmt.Errorf("revoking its Lease: %w", err), errUnsure)
	default:
		return revoked{}, fmt.Errorf("revoking its Lease: %w", err)
	}
	events.Send(ctx, c.Client, "picket-cli", events.Event{
		Node: lease.Node, NodeUID: lease.NodeUID, Warning: true, Reason: "Revoked",
		Message: "An operator has confirmed that it is powered off. Revoked its Lease to release its pods. " + s.warning(),
	})
	return revoked{lease, s.warning()}, nil
}

// sight reads the node's own Lease after its Node and its kubelet's (rule 14).
func (c Cluster) sight(ctx context.Context, name core.NodeName, withJurors bool) (sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := c.Client.Nodes().Get(ctx, string(name))
	if err != nil {
		return sighting{}, fmt.Errorf("reading its Node: %w", err)
	}
	s := sighting{nodeUID: core.NodeUID(node.UID), bootID: core.BootID(node.Status.NodeInfo.BootID), jurors: map[core.NodeName]core.Lease{}}
	switch kubelet, err := c.Client.Leases(corev1.NamespaceNodeLease).Get(ctx, string(name)); kube.Classify(err) {
	case kube.OK:
		s.kubelet = kubelet.ResourceVersion
		if seconds := kubelet.Spec.LeaseDurationSeconds; seconds != nil {
			s.kubeletTerm = time.Duration(*seconds) * time.Second
		}
	case kube.NotFound:
	default:
		return s, fmt.Errorf("reading its kubelet's Lease: %w", err)
	}
	if s.lease, err = c.lease(ctx, name); kube.Classify(err) == kube.NotFound {
		return s, fmt.Errorf("it has no Lease in %s, so picket cannot release it; use the taint node.kubernetes.io/out-of-service", c.Namespace)
	} else if err != nil || !withJurors {
		return s, err
	}
	for _, seat := range s.lease.Jury {
		switch juror, err := c.lease(ctx, seat.Node); {
		case err == nil:
			s.jurors[seat.Node] = juror
		case kube.Classify(err) != kube.NotFound && juror.UID == "":
			return s, err
		}
	}
	return s, nil
}

// lease returns only the UID and version of one that cannot be decoded.
func (c Cluster) lease(ctx context.Context, name core.NodeName) (core.Lease, error) {
	object, err := c.Client.Leases(c.Namespace).Get(ctx, string(name))
	if err != nil {
		return core.Lease{}, fmt.Errorf("reading the Lease of %s: %w", name, err)
	}
	return codec.DecodeLease(object)
}
