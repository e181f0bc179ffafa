package marks

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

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
