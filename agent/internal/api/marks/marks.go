// Package marks reads and edits what picket puts on a Node: three taints, a
// condition, and a lowered number of allocatable pods. It changes nothing that picket did not add.
package marks

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// IsolatedTaint keeps the scheduler away.
	IsolatedTaint = "picket.dev/isolated"
	// BlocklistedTaint keeps it away from a node that its storage may have shut out.
	BlocklistedTaint = "picket.dev/blocklisted"
	// Partitioned is the condition that says why.
	Partitioned corev1.NodeConditionType = "Partitioned"
	// ownValue tells picket's out-of-service taint from an operator's.
	ownValue = "picket"
)

var (
	isolated     = corev1.Taint{Key: IsolatedTaint, Effect: corev1.TaintEffectNoSchedule}
	blocklisted  = corev1.Taint{Key: BlocklistedTaint, Effect: corev1.TaintEffectNoSchedule}
	outOfService = corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: ownValue, Effect: corev1.TaintEffectNoSchedule}
)

// Read returns picket's marks on the Node.
func Read(node *corev1.Node) core.Marks {
	marks := core.Marks{
		Tainted:      slices.ContainsFunc(node.Spec.Taints, is(isolated)),
		OutOfService: slices.ContainsFunc(node.Spec.Taints, is(outOfService)),
		Blocklisted:  slices.ContainsFunc(node.Spec.Taints, is(blocklisted)),
		Full:         node.Status.Allocatable.Pods().Cmp(*node.Status.Capacity.Pods()) < 0,
	}
	if condition := Condition(node, Partitioned); condition.Status == corev1.ConditionTrue {
		marks.Partitioned = core.Reason(condition.Reason)
	}
	return marks
}

// Condition returns a condition of the Node, or the zero value if it has none.
func Condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// Taints returns the taints that the Node should have, and whether they differ
// from those that it has.
func Taints(node *corev1.Node, want core.Marks) (taints []corev1.Taint, changed bool) {
	taints = slices.Clone(node.Spec.Taints)
	set := func(taint corev1.Taint, on bool) {
		before := len(taints)
		switch {
		case !on:
			taints = slices.DeleteFunc(taints, is(taint))
		case !slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }):
			taints = append(taints, taint)
		}
		changed = changed || len(taints) != before
	}
	set(isolated, want.Tainted)
	set(outOfService, want.OutOfService)
	set(blocklisted, want.Blocklisted)
	return taints, changed
}

func is(taint corev1.Taint) func(corev1.Taint) bool {
	return func(t corev1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value }
}

// Blocked returns why a controller releases nothing from the Node, which it says
// in the message of the condition.
func Blocked(node *corev1.Node) core.Reason {
	condition := Condition(node, Partitioned)
	_, rest, _ := strings.Cut(condition.Message, "nothing is released (")
	if reason, _, found := strings.Cut(rest, ")"); found && condition.Status == corev1.ConditionTrue {
		return core.Reason(reason)
	}
	return ""
}
