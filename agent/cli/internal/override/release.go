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
type Watching func(lasts time.Duration, warning string)

// revoked is a revocation that has committed, and the warning that stood at the time.
type revoked struct {
	core.Lease
	warning string
}

// revoke watches the node for signs of life, and if it gives none revokes its Lease.
func (c Cluster) revoke(ctx context.Context, node core.NodeName, watching Watching) (revoked, error) {
	first, err := c.sight(ctx, node, true)
	if err != nil {
		return revoked{}, err
	}
	now := clock.Now()
	check, objection := core.NewPowerOffCheck(now, first)
	if err := refusal(objection); err != nil {
		return revoked{}, err
	}
	watching(check.End.Since(now), warning(first))
	for clock.Sleep(ctx, pollPause) {
		// After a conflict, the next look shows whether it was the node that wrote.
		done, err := c.look(ctx, node, check)
		if goesOn := err == nil && done.UID == ""; !goesOn && kube.Classify(err) != kube.Conflict {
			return done, err
		}
	}
	return revoked{}, ctx.Err()
}

// look takes one sighting, and writes the revocation if the check allows it. One deadline
// covers both, so stale evidence is never acted on.
func (c Cluster) look(ctx context.Context, node core.NodeName, check core.PowerOffCheck) (revoked, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := clock.Now()
	s, err := c.sight(ctx, node, began >= check.End)
	if err != nil {
		return revoked{}, err
	}
	lease, objection := check.Decide(began, s)
	if lease == nil {
		return revoked{}, refusal(objection)
	}
	switch _, err := c.Client.Leases(c.Namespace).Update(ctx, codec.EncodeLease(*lease, time.Now())); kube.Classify(err) {
	case kube.OK:
	case kube.Failed:
		return revoked{}, errors.Join(fmt.Errorf("revoking its Lease: %w", err), errUnsure)
	default:
		return revoked{}, fmt.Errorf("revoking its Lease: %w", err)
	}
	events.Send(ctx, c.Client, "picket-cli", events.Event{
		Node: lease.Node, NodeUID: lease.NodeUID, Warning: true, Reason: "Revoked",
		Message: "An operator has confirmed that it is powered off. Revoked its Lease to release its pods. " + warning(s),
	})
	return revoked{*lease, warning(s)}, nil
}

// sight reads the node's own Lease after its Node and its kubelet's (rule 14).
func (c Cluster) sight(ctx context.Context, name core.NodeName, withJurors bool) (core.Sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := c.Client.Nodes().Get(ctx, string(name))
	if err != nil {
		return core.Sighting{}, fmt.Errorf("reading its Node: %w", err)
	}
	s := core.Sighting{NodeUID: core.NodeUID(node.UID), BootID: core.BootID(node.Status.NodeInfo.BootID), Jurors: map[core.NodeName]core.Lease{}}
	switch kubelet, err := c.Client.Leases(corev1.NamespaceNodeLease).Get(ctx, string(name)); kube.Classify(err) {
	case kube.OK:
		s.Kubelet = kubelet.ResourceVersion
		if seconds := kubelet.Spec.LeaseDurationSeconds; seconds != nil {
			s.KubeletTerm = time.Duration(*seconds) * time.Second
		}
	case kube.NotFound:
	default:
		return s, fmt.Errorf("reading its kubelet's Lease: %w", err)
	}
	if s.Lease, err = c.lease(ctx, name); kube.Classify(err) == kube.NotFound {
		return s, fmt.Errorf("it has no Lease in %s, so picket cannot release it; use the taint node.kubernetes.io/out-of-service", c.Namespace)
	} else if err != nil || !withJurors {
		return s, err
	}
	for _, seat := range s.Lease.Jury {
		switch juror, err := c.lease(ctx, seat.Node); {
		case err == nil:
			s.Jurors[seat.Node] = juror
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
