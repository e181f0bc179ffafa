package link

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// linked reports whether the pod runs only while a link to another cluster confirms it.
// Pods that belong to their node never do. Any other that the config chooses is let off
// only by its own label: a toleration or a default mode says nothing about a second copy
// in another cluster.
func linked(p pods.Policy, pod *corev1.Pod) bool {
	l := p.Config.Link
	if !l.Downstream() || !l.Pods.Matches(pod.Namespace, pod.Labels) {
		return false
	}
	classified, source := p.Classify(pod, nil)
	optedOut := classified.Mode == core.ModeExempt && source.Origin == pods.OriginPodLabel
	return !classified.Pinned && !optedOut
}
