package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
)

func TestTheReasonOfABlockedReleaseCanBeReadBack(t *testing.T) {
	for _, reason := range []core.Reason{"", core.ReasonTooFewVotes} {
		plan := core.Plan{Marks: core.Marks{Partitioned: core.ReasonIsolated}, Blocked: reason}
		condition, _ := nextCondition(corev1.NodeCondition{}, &dossier{}, plan)
		if got := marks.Blocked(&corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{condition}}}); got != reason {
			t.Errorf("%q reads as %q, want %q", condition.Message, got, reason)
		}
	}
}
