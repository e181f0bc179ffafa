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
	api, err := API(client, namespace)
	if err != nil {
		return nil, err
	}
	all, err := api.List(ctx, metav1.ListOptions{})
	if kube.Classify(err) == kube.NotFound {
		return nil, nil
	}
	for _, q := range all {
		if nodeOf(q) == string(node) && live(q) && !succeeded(q) {
			return new(outcomeOf(q, conditionSucceeded)), nil
		}
	}
	return nil, err
}
