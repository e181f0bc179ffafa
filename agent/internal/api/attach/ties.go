package attach

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
)

// Ties reports whether the pod has a volume that only its own node can use.
func Ties(ctx context.Context, client *kube.Client, pod *corev1.Pod) (bool, error) {
	for _, claim := range pods.LastingClaims(pod) {
		switch volume, err := Bound(ctx, client, pod.Namespace, claim); {
		case err != nil:
			return false, err
		case volume == nil:
			return false, fmt.Errorf("the claim %s is not bound", claim)
		case pods.Local(volume, pod.Spec.NodeName):
			return true, nil
		}
	}
	return false, nil
}
