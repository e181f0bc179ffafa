package requests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
)

// stepTimeout bounds each step of a pass, and so the age of the verdict on which a slot is taken.
const stepTimeout = 20 * time.Second

// round is one pass over all requests.
type round struct {
	*controller
	policy   config.Requests
	ledger   *disruption.Ledger
	requests []*Request
	// nodes is listed when the budget is first asked, at listedAt, for that version of the ledger.
	nodes     []*corev1.Node
	listedFor string
	listedAt  time.Time
	pause     time.Duration
}

// pass frees the slots that no request needs, then serves the requests, oldest first. It
// returns when the next is due.
func (c *controller) pass(ctx context.Context) (time.Duration, error) {
	r := &round{controller: c, policy: c.policy(), pause: calmPause}
	if err := r.open(ctx); err != nil || r.ledger == nil {
		return r.pause, err
	}
	errs := []error{r.free(ctx)}
	for _, q := range r.requests {
		// After a lost race the ledger is stale, and the order of the requests must hold.
		if last := errs[len(errs)-1]; kube.Classify(last) == kube.Conflict {
			return 0, last
		}
		if live(q) {
			errs = append(errs, r.serve(ctx, q))
		}
	}
	c.metrics.show(r.requests, r.ledger.Slots)
	err := errors.Join(errs...)
	if err == nil && len(r.ledger.Slots) == 0 && !slices.ContainsFunc(r.requests, live) {
		r.pause = idlePause
	}
	return r.pause, err
}

// open reads the ledger before the requests. A slot is taken only for a request that
// exists, so one that the later list lacks belongs to a request that is gone.
func (r *round) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ledger, ledgerErr := disruption.ReadLedger(ctx, r.Client, r.Namespace)
	list, err := r.all.List(ctx, metav1.ListOptions{})
	switch outcome := kube.Classify(err); {
	case outcome == kube.OK || outcome == kube.NotFound:
	case outcome == kube.Refused && kube.Classify(ledgerErr) == kube.Refused:
		// This install has no requested fences. The watch says when that changes.
		r.pause = idlePause
		return nil
	default:
		return fmt.Errorf("listing requests: %w", err)
	}
	slices.SortFunc(list, func(a, b *Request) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	r.ledger, r.requests = ledger, list
	maps.DeleteFunc(r.judged, func(uid types.UID, _ judgement) bool { return !r.stands(uid) })
	if ledgerErr == nil {
		return nil
	}

	r.metrics.show(list, nil)
	if !slices.ContainsFunc(list, live) && kube.Classify(ledgerErr) != kube.Failed {
		r.pause = idlePause
		return nil
	}
	errs := []error{ledgerErr}
	for _, q := range list {
		if live(q) && !succeeded(q) {
			errs = append(errs, r.report(ctx, situation{request: q}, waiting(disruption.Undecided(ledgerErr)), outcomeOf(q, conditionRebooted)))
		}
	}
	return errors.Join(errs...)
}

func (r *round) stands(uid types.UID) bool {
	return slices.ContainsFunc(r.requests, func(q *Request) bool { return q.UID == uid && live(q) })
}

// free rings the nodes before it drops their slots, so a replica that dies in between
// leaves the rest to the next. A node that is held reads the ledger until its slot is gone.
func (r *round) free(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var kept, ended []disruption.Slot
	for _, slot := range r.ledger.Slots {
		if r.stands(slot.Request) {
			kept = append(kept, slot)
		} else {
			ended = append(ended, slot)
		}
	}
	if len(ended) == 0 {
		return nil
	}
	var ringErr error
	for _, slot := range ended {
		// A Node that refuses the change must not keep its slot.
		err := r.ring(ctx, slot.Node, disruption.Bell(kept, slot.Node))
		ringErr = cmp.Or(ringErr, kube.Ignore(err, kube.NotFound))
	}
	if err := r.ledger.Write(ctx, kept); err != nil {
		return err
	}
	for _, slot := range ended {
		if slot.Ordered {
			r.announce(slot.Node, slot.NodeUID, eventWithdrawn, "The request for a fence has ended, and has given up its place in the budget")
		}
	}
	return ringErr
}

func (r *round) ring(ctx context.Context, node, bell string) error {
	return disruption.Annotate(ctx, r.Client, node, disruption.BellAnnotation, bell)
}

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
