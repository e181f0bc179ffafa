// Package disruption says whether a node may be taken out of service. The
// controller and `picket can-disrupt` both ask it, so they cannot disagree.
package disruption

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// Answer is whether a node may be disrupted. Only Yes lets a request proceed.
type Answer string

// The answers.
const (
	Yes     Answer = "yes"
	No      Answer = "no"
	Unknown Answer = "unknown"
)

// Reason is a stable code for a Verdict.
type Reason string

// The reasons.
const (
	ReasonWithinBudget     Reason = "WithinBudget"
	ReasonBudgetSpent      Reason = "BudgetSpent"      // too many workers are unavailable
	ReasonControlPlaneBusy Reason = "ControlPlaneBusy" // another control-plane node has the turn
	ReasonLastControlPlane Reason = "LastControlPlane" // no other apiserver would be left
	ReasonQuorumAtRisk     Reason = "QuorumAtRisk"     // too few members of etcd would be left
	ReasonEtcdUnknown      Reason = "EtcdUnknown"      // the health of etcd could not be found out
	ReasonBudgetUnknown    Reason = "BudgetUnknown"    // the ledger or the nodes could not be read
)

// Verdict is an Answer with its grounds.
type Verdict struct {
	Answer  Answer `json:"answer"`
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func verdict(answer Answer, reason Reason, format string, args ...any) Verdict {
	return Verdict{answer, reason, fmt.Sprintf(format, args...)}
}

// Undecided is the verdict when an error kept the facts from being read.
func Undecided(err error) Verdict { return Verdict{Unknown, ReasonBudgetUnknown, err.Error()} }

// Budget is what a verdict rests on. A verdict that takes a slot holds only if
// the ledger is still at the version that Slots came from.
type Budget struct {
	Policy config.Requests
	Slots  []Slot
	Nodes  []*corev1.Node
}

// namesShown bounds the nodes that a message names.
const namesShown = 5

// Judge says whether the node may be disrupted. It polls only for a control-plane node.
func (b Budget) Judge(node *corev1.Node, poll Poll) Verdict {
	var peers []*corev1.Node
	for _, other := range b.Nodes {
		if other.Name != node.Name && ControlPlane(other) == ControlPlane(node) {
			peers = append(peers, other)
		}
	}
	slices.SortFunc(peers, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	if ControlPlane(node) {
		return b.judgeServer(node, peers, poll)
	}
	return b.judgeWorker(node, peers)
}

// judgeWorker counts every unavailable worker against one that works. One that is
// down already takes nothing more away, and is limited only by the other requests:
// otherwise two sick nodes would keep each other from being repaired.
func (b Budget) judgeWorker(node *corev1.Node, peers []*corev1.Node) Verdict {
	if admitted, _ := Orders(b.Slots, node.Name, node.UID, ""); admitted {
		return verdict(Yes, ReasonWithinBudget, "it has its place in the budget already")
	}
	var taken []string
	for _, peer := range peers {
		switch {
		case b.hasSlot(peer):
			taken = append(taken, peer.Name+" (requested)")
		case down(node) != "":
		case down(peer) != "":
			taken = append(taken, peer.Name+" ("+down(peer)+")")
		case peer.Spec.Unschedulable:
			taken = append(taken, peer.Name+" (cordoned)")
		}
	}
	workers := len(peers) + 1
	switch limit := b.Policy.MaxUnavailable.Of(workers); {
	case limit == 0:
		return verdict(No, ReasonBudgetSpent, "maxUnavailable is %v", b.Policy.MaxUnavailable)
	case len(taken) >= limit:
		return verdict(No, ReasonBudgetSpent, "maxUnavailable allows %d of %s, and is taken by %s",
			limit, table.Count(workers, "worker"), table.List(taken, namesShown))
	default:
		return verdict(Yes, ReasonWithinBudget, "maxUnavailable allows %d of %s, and it would make %d", limit, table.Count(workers, "worker"), len(taken)+1)
	}
}

func (b Budget) judgeServer(node *corev1.Node, peers []*corev1.Node, poll Poll) Verdict {
	if i := slices.IndexFunc(peers, b.hasSlot); i >= 0 {
		return verdict(No, ReasonControlPlaneBusy, "control-plane nodes go one at a time, and %s has the turn", peers[i].Name)
	}
	if i := slices.IndexFunc(peers, returning); i >= 0 {
		return verdict(No, ReasonControlPlaneBusy, "control-plane nodes go one at a time, and %s is not yet readmitted after its turn", peers[i].Name)
	}
	// The last apiserver is protected only while its node is ready. A node that is merely fenced still serves.
	if servesAPI(node) && ready(node) && !slices.ContainsFunc(peers, func(p *corev1.Node) bool { return servesAPI(p) && down(p) == "" }) {
		return verdict(No, ReasonLastControlPlane, "no other control-plane node is up")
	}
	if b.Policy.Etcd.External {
		return verdict(Yes, ReasonWithinBudget, "no other control-plane node has the turn, and etcd is external")
	}
	judge := func(answers Answers) Verdict { return judgeQuorum(node, peers, answers) }
	// One member that has become a cluster of its own must not decide by answering first.
	servers := append([]*corev1.Node{node}, peers...)
	answers, err := poll(servers, func(a Answers) bool { return len(a) > len(servers)/2 && judge(a).Answer == Yes })
	if err != nil {
		return verdict(Unknown, ReasonEtcdUnknown, "cannot ask about etcd: %v", err)
	}
	return judge(answers)
}

func (b Budget) hasSlot(node *corev1.Node) bool {
	return slices.ContainsFunc(b.Slots, func(s Slot) bool { return s.For(node.Name, node.UID) })
}

// ControlPlane reports whether the node is labelled as running an apiserver or etcd.
// A kubelet cannot change these labels.
func ControlPlane(node *corev1.Node) bool { return servesAPI(node) || hasRole(node, "etcd") }

func servesAPI(node *corev1.Node) bool {
	return hasRole(node, "control-plane") || hasRole(node, "master") || hasRole(node, "controlplane")
}

func hasRole(node *corev1.Node, role string) bool {
	_, has := node.Labels["node-role.kubernetes.io/"+role]
	return has
}

func ready(node *corev1.Node) bool {
	return marks.Condition(node, corev1.NodeReady).Status == corev1.ConditionTrue
}

// returning reports whether the node is on its way back from a requested fence. One that
// is not ready may never come back, and counts only as a member that is down.
func returning(node *corev1.Node) bool {
	return ready(node) && marks.Read(node).Partitioned == core.ReasonRequested
}

// down says how the node is out of service, if it is.
func down(node *corev1.Node) string {
	switch {
	case !ready(node):
		return "not ready"
	case marks.Read(node).Tainted:
		return "isolated"
	}
	return ""
}
