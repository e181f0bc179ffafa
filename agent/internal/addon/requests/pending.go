package requests

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

// Pending returns how far a request has come that may yet fence the node, or nil if
// there is none. A cluster that does not know the kind has none.
func Pending(ctx context.Context, client *kube.Client, namespace string, node core.NodeName) (*Outcome, error) {
	all, err := API(client, namespace).List(ctx, metav1.ListOptions{})
	for _, q := range all {
		if nodeOf(q) == string(node) && live(q) && !succeeded(q) {
			return new(outcomeOf(q, conditionSucceeded)), nil
		}
	}
	return nil, kube.Ignore(err, kube.NotFound)
}
