package uninstall

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// finishEvictions deletes the pods whose eviction picket has held back, as Kubernetes would have.
// Its taint manager does not try again by itself.
func (r *removal) finishEvictions(ctx context.Context) error {
	nodes, err := r.client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}
	for _, node := range nodes {
		taints := pods.Evicting(node.Spec.Taints)
		if len(taints) == 0 {
			continue
		}
		bound, err := r.client.Pods("").List(ctx, pods.On(core.NodeName(node.Name)))
		if err != nil {
			return fmt.Errorf("list the pods of %s: %w", node.Name, err)
		}
		for _, pod := range bound {
			if !pods.EvictionRefused(pod, taints, time.Now(), r.Namespace) {
				continue
			}
			if err := r.delete(ctx, podKind, pod.ObjectMeta); err != nil {
				return err
			}
			r.note("The pod %s/%s is evicted from %s, as it would have been without picket. It may run there until that node hears of it.", pod.Namespace, pod.Name, node.Name)
		}
	}
	return nil
}
