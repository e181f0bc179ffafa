package requests

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon"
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

// inAgent obeys the requests for one node. Its own goroutine does the reading.
type inAgent struct {
	addon.Agent
	// latest passes on each version of the Node, of which seen was the last.
	latest chan calls
	seen   *corev1.Node

	mu sync.Mutex
	// policy and situation are as of the loop's last step, and request and etcd are for its next.
	policy    config.Requests
	situation core.Situation
	request   core.Request
	etcd      core.EtcdAnswer
}

// InAgent returns the part that fences a node, and reboots it, when a request has been admitted.
func InAgent(host addon.Agent) addon.InAgent {
	return &inAgent{Agent: host, latest: make(chan calls, 1)}
}

func (n *inAgent) Step(ctx context.Context, _ core.Instant, view *addon.View, demands *core.Demands) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.policy, n.situation = view.Config.Requests, view.Situation
	demands.Request, demands.Etcd = n.request, n.etcd
	if view.Node == n.seen {
		return
	}
	if n.seen == nil {
		go n.answerCalls(ctx)
	}
	select {
	case <-n.latest:
	default:
	}
	n.seen = view.Node
	n.latest <- calls{n.seen.UID, n.seen.Annotations[disruption.BellAnnotation], disruption.Question(n.seen)}
}

// known returns the policy, and what the core knows or is about to be told.
func (n *inAgent) known() (config.Requests, core.Situation) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.situation
	if n.request != core.RequestUnknown {
		s.Requested = n.request == core.RequestOrdered
	}
	return n.policy, s
}

// demand changes what the next step asks of the core.
func (n *inAgent) demand(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.Wake()
}

// answerCalls does one thing at a time, so a node that is about to reboot cannot
// report its member of etcd as healthy.
func (n *inAgent) answerCalls(ctx context.Context) {
	var (
		last  calls
		again <-chan time.Time
	)
	for {
		next, due := last, false
		select {
		case <-ctx.Done():
			return
		case next = <-n.latest:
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

// obey brings the core in line with the ledger, and returns when to do so again, if ever.
func (n *inAgent) obey(ctx context.Context, c calls) time.Duration {
	_, situation := n.known()
	rung := c.bell != ""
	if !rung && !situation.Requested {
		return 0
	}
	fence, reboot, err := n.readOrders(ctx, c.nodeUID)
	// An error lifts no hold, unless the Node agrees that requests are a thing of the past.
	if outcome := kube.Classify(err); err != nil && (rung || outcome == kube.Failed) {
		n.Log.Warn("Cannot tell whether a fence is requested", "error", err)
		if outcome == kube.Failed {
			return 2 * orderRetry
		}
		return orderPoll
	}
	request := core.RequestWithdrawn
	if fence {
		request = core.RequestOrdered
	}
	n.demand(func() { n.request = request })
	switch {
	case !fence:
		return 0
	case !rung:
		return orderRetry
	case reboot.Reboot:
		err := n.reboot(ctx, c.nodeUID, reboot)
		n.Log.Warn("Not rebooting on request", "error", err)
	}
	return orderPoll
}

func (n *inAgent) readOrders(ctx context.Context, uid types.UID) (fence bool, reboot disruption.Slot, err error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	ledger, err := disruption.ReadLedger(ctx, n.Client, n.Namespace)
	if err != nil {
		return false, disruption.Slot{}, err
	}
	fence, reboot = disruption.Orders(ledger.Slots, string(n.Node), uid, n.BootID)
	return fence, reboot, nil
}

func (n *inAgent) answerEtcd(ctx context.Context, question string) {
	policy, _ := n.known()
	answer := etcd.Examine(ctx, policy.Etcd, n.HostRoot)
	answer.Question = question
	n.demand(func() { n.etcd = answer })
}
