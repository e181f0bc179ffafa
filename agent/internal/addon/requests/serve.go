package requests

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/api/codec"
)

// serve takes one live request as far as it can go.
func (r *round) serve(ctx context.Context, q *Request) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if q.Namespace != r.Namespace {
		// Whoever may write to some other namespace has no say over nodes.
		return r.report(ctx, situation{request: q}, failed(reasonWrongNamespace, "Only requests in the namespace "+r.Namespace+" are carried out"), Outcome{})
	}
	s, err := r.survey(ctx, q)
	if err != nil {
		return err
	}
	if outcome, found := s.obstacle(); found {
		return r.report(ctx, s, outcome, outcomeOf(q, conditionRebooted))
	}
	if s.slot == nil {
		if s.slot, err = r.admit(ctx, s); s.slot == nil {
			return err
		}
	}
	reboot, err := r.escalate(ctx, s)
	if err != nil {
		return err
	}
	if bell := disruption.Bell(r.ledger.Slots, s.node.Name); s.node.Annotations[disruption.BellAnnotation] != bell {
		if err := r.ring(ctx, s.node.Name, bell); err != nil {
			return err
		}
	}
	// Passes come quickly only in the first minute of a fence. After that it is probably stuck.
	if !s.done() && s.now.Sub(s.slot.Since) < time.Minute {
		r.pause = busyPause
	}
	return r.report(ctx, s, s.progress(), reboot)
}

func (r *round) survey(ctx context.Context, q *Request) (situation, error) {
	s, name := situation{request: q, policy: r.policy, now: time.Now()}, nodeOf(q)
	if i := slotOf(r.ledger.Slots, q); i >= 0 && r.ledger.Slots[i].Ordered {
		s.slot = new(r.ledger.Slots[i])
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return s, nil
	}
	var err error
	if s.node, err = r.Client.Nodes().Find(ctx, name); err != nil {
		return s, fmt.Errorf("reading the Node %s: %w", name, err)
	}
	object, err := r.Client.Leases(r.Namespace).Find(ctx, name)
	if err != nil {
		return s, fmt.Errorf("reading the Lease of %s: %w", name, err)
	}
	// A Lease that is missing does not decode either.
	if lease, err := codec.DecodeLease(object); err == nil {
		s.lease = &lease
	}
	return s, nil
}
