package uninstall

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
)

// annotationPrefix is that of every annotation by which picket marks a Node.
// Labels under it are the user's.
const annotationPrefix = "picket.dev/"

// dropCondition is a strategic merge patch, which leaves the kubelet's conditions alone.
var dropCondition = fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"$patch":"delete"}]}}`, marks.Partitioned)

// unmarking is conditional on the resourceVersion, since it replaces the list of taints.
type unmarking struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints []corev1.Taint `json:"taints"`
	} `json:"spec"`
}

// unmark returns the patch that takes picket's taints and annotations off the Node, if it has any.
// The taint for a blocklist stays, because removing picket does not let the node back into Ceph.
func unmark(node *corev1.Node) (patch unmarking, needed bool) {
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = node.ResourceVersion, map[string]*string{}
	for key := range node.Annotations {
		if strings.HasPrefix(key, annotationPrefix) {
			patch.Metadata.Annotations[key] = nil
		}
	}
	patch.Spec.Taints, needed = marks.Taints(node, core.Marks{Blocklisted: marks.Read(node).Blocklisted})
	return patch, needed || len(patch.Metadata.Annotations) > 0
}

func (r *removal) clearNodes(ctx context.Context) error {
	nodes, err := r.client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}
	for _, node := range nodes {
		if marks.Read(node).Blocklisted {
			r.note("The Node %s keeps the taint %s. Remove it once Ceph no longer blocklists that node.", node.Name, marks.BlocklistedTaint)
		}
		if _, needed := unmark(node); !needed && marks.Condition(node, marks.Partitioned).Type == "" {
			continue
		}
		if !r.DryRun {
			if err := r.clearNode(ctx, node); err != nil && kube.Classify(err) != kube.NotFound {
				return fmt.Errorf("clear the Node %s: %w", node.Name, err)
			}
		}
		r.result.Cleared = append(r.result.Cleared, node.Name)
	}
	return nil
}

func (r *removal) clearNode(ctx context.Context, node *corev1.Node) error {
	nodes := r.client.Nodes()
	for patch, needed := unmark(node); needed; patch, needed = unmark(node) {
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		if _, err = nodes.Patch(ctx, node.Name, types.MergePatchType, body); err == nil {
			break
		} else if kube.Classify(err) != kube.Conflict {
			return err
		}
		if node, err = nodes.Get(ctx, node.Name); err != nil {
			return err
		}
	}
	_, err := nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, dropCondition, "status")
	return err
}
