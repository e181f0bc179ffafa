package standing

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// This file judges what an admission webhook does to a failover.

// defaultWebhookTimeout is the API's default for timeoutSeconds.
const defaultWebhookTimeout = 10

// Webhook is one way in which an admission webhook can hold picket up.
type Webhook struct {
	Name string `json:"name"`
	// Kind and Configuration name the object that holds it.
	Kind          string `json:"kind"`
	Configuration string `json:"configuration"`
	// Blocks lists the nodes that cannot fail over because of it. With none it is only a warning.
	Blocks []core.NodeName `json:"blocks"`
	Detail string          `json:"detail"`
	Remedy string          `json:"remedy"`
}

// Edit gives kubectl's arguments for changing the webhook.
func (w Webhook) Edit() string {
	return "edit " + strings.ToLower(w.Kind) + " " + table.Word(w.Configuration)
}

var agentLabels = labels.Set{"app.kubernetes.io/name": "picket", "app.kubernetes.io/component": "agent"}

// matched says which of picket's writes a webhook sees.
type matched struct {
	// A release needs these. Pods' status is where a Job reads that a failure was not its own.
	leases, deletions, podStatus bool
	// It goes ahead without these.
	taints, condition, events bool
}

func (s *surveyor) match(ctx context.Context, h hook) matched {
	const coordination = "coordination.k8s.io"
	anyState := slices.ContainsFunc([]core.State{core.Disarmed, core.Armed, core.Fenced, core.Revoked}, func(state core.State) bool {
		return selects(h.ObjectSelector, labels.Set{codec.StateLabel: string(state)})
	})
	onLeases := h.covers("UPDATE", coordination, "leases") || h.covers("CREATE", coordination, "leases")
	anyNode := slices.ContainsFunc(s.nodes, func(node *corev1.Node) bool { return selects(h.ObjectSelector, node.Labels) })
	return matched{
		leases:    onLeases && anyState && s.inNamespace(ctx, h, s.own),
		deletions: h.covers("DELETE", "", "pods"),
		podStatus: h.covers("UPDATE", "", "pods/status"),
		taints:    anyNode && h.covers("UPDATE", "", "nodes"),
		condition: anyNode && h.covers("UPDATE", "", "nodes/status"),
		events:    h.covers("CREATE", "", "events") && selects(h.ObjectSelector, nil) && s.inNamespace(ctx, h, metav1.NamespaceDefault),
	}
}

func (m matched) holdsUpRelease() bool { return m.leases || m.deletions || m.podStatus }

func (m matched) String() string {
	var writes []string
	for _, write := range []struct {
		seen bool
		name string
	}{
		{m.leases, "picket's Leases"}, {m.deletions, "deleting pods"}, {m.podStatus, "pods' status"},
		{m.taints, "tainting Nodes"}, {m.condition, "Nodes' status"}, {m.events, "Events"},
	} {
		if write.seen {
			writes = append(writes, write.name)
		}
	}
	return table.List(writes, len(writes))
}

// cost says what is lost while the writes are refused.
func (m matched) cost() string {
	switch {
	case m.leases || m.deletions:
		return "no pod is released"
	case m.podStatus:
		return "no pod with a finalizer, such as a Job's, is released"
	case m.taints:
		return "pods are released, but a lost node gets no taint and its volumes are detached late"
	}
	return "pods are released, but the account of it is missing"
}

// judge returns what there is to say against a webhook.
func (s *surveyor) judge(ctx context.Context, h hook) (found []Webhook) {
	closed := h.FailurePolicy != "Ignore"
	m := s.match(ctx, h)
	leaveOut := fmt.Sprintf("Leave %s out by its namespaceSelector, or set failurePolicy: Ignore", s.own)
	onAgents := h.covers("CREATE", "", "pods") && selects(h.ObjectSelector, agentLabels)
	if closed && !m.leases && onAgents && s.inNamespace(ctx, h, s.own) {
		found = append(found, Webhook{Detail: h.Name + " fails closed on creating picket's pods. While it is down, no agent is replaced.", Remedy: leaveOut})
	}
	if m == (matched{}) {
		return found
	}
	writes := m.String()
	if len(h.MatchConditions) > 0 {
		writes += ", unless its matchConditions leave them out"
	}
	p := s.place(ctx, h)
	when, spread := "While it is down", "Run it on several nodes, or "
	switch {
	case p.outside:
		spread = "Keep it reachable, or "
	case len(p.nodes) == 0:
		when = "It has no ready endpoint, and until it has"
	case len(p.nodes) == 1:
		when = fmt.Sprintf("It runs only on %s, and if that is lost", p.nodes[0])
	}

	switch {
	case !closed && p.fragile():
		delay := cmp.Or(h.TimeoutSeconds, defaultWebhookTimeout)
		return append(found, Webhook{
			Detail: fmt.Sprintf("%s fails open on %s. %s, each such write waits up to %ds.", h.Name, writes, when, delay),
			Remedy: spread + "lower its timeoutSeconds",
		})
	case closed && (p.fragile() || p.outside):
		w := Webhook{Detail: fmt.Sprintf("%s fails closed on %s. %s, %s.", h.Name, writes, when, m.cost()), Remedy: spread + "set failurePolicy: Ignore"}
		// Conditions are CEL, which only the apiserver evaluates. Their usual purpose is to exempt such writes.
		if p.fragile() && len(h.MatchConditions) == 0 {
			w.Blocks = s.blocked(ctx, h, m, p)
		}
		return append(found, w)
	case closed && m.leases:
		// Its own pods can all be among those that fences hold, and then wait for the write that waits for them.
		return append(found, Webhook{
			Detail: fmt.Sprintf("%s fails closed on %s. It outlasts the loss of one node, but while it is down no pod is released, and no released node returns.", h.Name, writes),
			Remedy: leaveOut,
		})
	}
	return found
}

// blocked lists the nodes whose pods a fragile webhook that fails closed would keep from being released.
func (s *surveyor) blocked(ctx context.Context, h hook, m matched, p placement) []core.NodeName {
	if !m.holdsUpRelease() {
		return nil
	}
	// A webhook that is down concerns every node, and any other the one that it runs on.
	var only core.NodeName
	if len(p.nodes) > 0 {
		only = p.nodes[0]
	}
	everyPod := selectsAll(h.NamespaceSelector) && selectsAll(h.ObjectSelector)
	concerned := map[string]bool{}
	if !m.leases && !everyPod {
		for _, object := range s.podsOn(ctx, only) {
			pod, _ := pods.Policy{OwnNamespace: s.own}.Classify(object, nil)
			releasable := pod.Owned && !pod.Pinned && pod.Mode != core.ModeExempt && !pods.Finished(object)
			if releasable && selects(h.ObjectSelector, object.Labels) && s.inNamespace(ctx, h, object.Namespace) {
				concerned[object.Spec.NodeName] = true
			}
		}
	}
	var names []core.NodeName
	for _, node := range s.nodes {
		name := core.NodeName(node.Name)
		if lost, seen := only == "" || only == name, m.leases || everyPod || concerned[node.Name]; lost && seen {
			names = append(names, name)
		}
	}
	return names
}

// blocking returns the webhooks that keep some node from failing over.
func (a Admission) blocking() (blocking []Webhook) {
	for _, w := range a.Webhooks {
		if len(w.Blocks) > 0 {
			blocking = append(blocking, w)
		}
	}
	return blocking
}

// judgeWebhooks holds against the node the first webhook that blocks its failover.
func (n *Node) judgeWebhooks(webhooks []Webhook) {
	for _, w := range webhooks {
		if slices.Contains(w.Blocks, n.Name) {
			n.fault(ReasonWebhook, "the admission webhook "+w.Name+" would keep its pods from being released")
		}
	}
}
