package standing

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// maxNamed is for how many nodes a report looks up the names of pods, at one request each.
const maxNamed = 16

// UnfenceablePod is a pod that is not released, because one of its volumes cannot be fenced.
type UnfenceablePod struct {
	UID core.PodUID `json:"uid"`
	// Namespace and Name are empty where they were not looked up, or could not be.
	Namespace string      `json:"namespace,omitempty"`
	Name      string      `json:"name,omitempty"`
	Reason    core.Reason `json:"reason"`
	// Detail names the volume and the cause for people.
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

// Title names the pod as well as is known.
func (p UnfenceablePod) Title() string {
	if p.Name == "" {
		return "the pod " + string(p.UID)
	}
	return p.Namespace + "/" + p.Name
}

// setVolumes takes in what the node says of its pods' volumes. A pod that cannot be
// fenced leaves the node protected, as an exempt pod does. A stuck volume does not.
func (n *Node) setVolumes(unfenceable []core.UnfenceablePod, stuck []core.StuckVolume) {
	for _, pod := range unfenceable {
		n.Unfenceable = append(n.Unfenceable, UnfenceablePod{
			UID: pod.UID, Reason: pod.Reason, Detail: cmp.Or(pod.Detail, marks.Explain(pod.Reason)), Remedy: marks.Remedy(pod.Reason),
		})
	}
	var names []string
	for _, volume := range stuck {
		n.Stuck, names = append(n.Stuck, marks.Stuck(volume)), append(names, volume.Volume)
	}
	if len(stuck) > 0 && !n.Incomplete {
		n.fault(core.ReasonSealed, fmt.Sprintf("it keeps %s sealed, and takes no pods", table.List(names, 3)))
	}
}

// NamePods gives the node's unfenceable pods the names that these pods have.
func (n *Node) NamePods(all []*corev1.Pod) {
	for i := range n.Unfenceable {
		for _, pod := range all {
			if p := &n.Unfenceable[i]; pods.UID(pod) == p.UID {
				p.Namespace, p.Name = pod.Namespace, pod.Name
			}
		}
	}
}

// NamePods looks up the names of unfenceable pods. A caller who may not list pods
// still gets the report, with their UIDs.
func (r Report) NamePods(ctx context.Context, client *kube.Client) {
	for i, named := 0, 0; i < len(r.Nodes) && named < maxNamed; i++ {
		node := &r.Nodes[i]
		if len(node.Unfenceable) == 0 {
			continue
		}
		bound, err := client.Pods(metav1.NamespaceAll).List(ctx, pods.On(node.Name))
		if err != nil {
			return
		}
		node.NamePods(bound)
		named++
	}
}
