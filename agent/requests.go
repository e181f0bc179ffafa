package agent

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/addon/requests/etcd"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// A node that has an order reads the ledger every orderPoll, in case a bell is lost, and
// every orderRetry while it expects a change. A node that has none reads only on a bell.
const (
	orderPoll    = 10 * time.Second
	orderRetry   = time.Second
	orderTimeout = 5 * time.Second
	// answerGap bounds the Lease writes that an annotator of Nodes can cause. Each
	// would make a revocation start again.
	answerGap = 500 * time.Millisecond
)

// calls is what the node's Node asks of its agent.
type calls struct {
	nodeUID        types.UID
	bell, question string
}

// followRequests returns the function that takes each version of the node's Node.
func (n *node) followRequests(ctx context.Context) func(*corev1.Node) {
	latest := make(chan calls, 1)
	go n.answerCalls(ctx, latest)
	return func(object *corev1.Node) {
		if object == nil {
			return
		}
		select {
		case <-latest:
		default:
		}
		latest <- calls{object.UID, object.Annotations[disruption.BellAnnotation], disruption.Question(object)}
	}
}

// answerCalls does one thing at a time, so a node that is about to reboot cannot
// report its member of etcd as healthy.
func (n *node) answerCalls(ctx context.Context, latest <-chan calls) {
	var (
		last  calls
		again <-chan time.Time
	)
	for {
		next, due := last, false
		select {
		case <-ctx.Done():
			return
		case next = <-latest:
		case <-again:
			due = true
		}
		if due || next.bell != last.bell || next.nodeUID != last.nodeUID {
			again = nil
			if pause := n.obey(ctx, next); pause > 0 {
				again = time.After(pause)
			}
		}
		if next.question != last.question && next.question != "" {
			n.answerEtcd(ctx, next.question)
			clock.Sleep(ctx, answerGap)
		}
		last = next
	}
}

// requestState returns what the loop knows about requests.
func (n *node) requestState(ctx context.Context) (policy config.Requests, requested bool) {
	type state struct {
		policy    config.Requests
		requested bool
	}
	reply := make(chan state, 1)
	n.tell(ctx, func(core.Instant) { reply <- state{n.config.Requests, n.core.Requested()} })
	select {
	case s := <-reply:
		return s.policy, s.requested
	case <-ctx.Done():
		return config.Requests{}, false
	}
}

// obey brings the core in line with the ledger, and returns when to do so again, if ever.
func (n *node) obey(ctx context.Context, c calls) time.Duration {
	policy, held := n.requestState(ctx)
	rung := c.bell != ""
	if !rung && !held {
		return 0
	}
	fence, reboot, err := n.readOrders(ctx, c.nodeUID)
	// An error lifts no hold, unless the Node agrees that requests are a thing of the past.
	if outcome := kube.Classify(err); err != nil && (rung || outcome == kube.Failed) {
		n.log.Warn("Cannot tell whether a fence is requested", "error", err)
		if outcome == kube.Failed {
			return 2 * orderRetry
		}
		return orderPoll
	}
	n.tell(ctx, func(core.Instant) { n.core.SetRequested(fence) })
	switch {
	case !fence:
		return 0
	case !rung:
		return orderRetry
	case reboot.Reboot:
		err := n.reboot(ctx, c.nodeUID, reboot, policy)
		n.log.Warn("Not rebooting on request", "error", err)
	}
	return orderPoll
}

func (n *node) readOrders(ctx context.Context, uid types.UID) (fence bool, reboot disruption.Slot, err error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	ledger, err := disruption.ReadLedger(ctx, n.client, n.opts.Namespace)
	if err != nil {
		return false, disruption.Slot{}, err
	}
	fence, reboot = disruption.Orders(ledger.Slots, n.opts.Node, uid, n.bootID)
	return fence, reboot, nil
}

func (n *node) answerEtcd(ctx context.Context, question string) {
	policy, _ := n.requestState(ctx)
	answer := etcd.Examine(ctx, policy.Etcd, n.opts.HostRoot)
	answer.Question = question
	n.tell(ctx, func(core.Instant) {
		n.view.etcd = answer
		n.core.SetSelf(n.self())
	})
}
