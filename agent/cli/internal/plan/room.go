package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/table"
)

// room is what the other nodes have left. It applies some of the scheduler's
// filters, so a pod that it places may still not fit.
type room []*host

type host struct {
	*corev1.Node
	free corev1.ResourceList
	pods []*corev1.Pod
}

func newRoom(nodes []*corev1.Node, pods []*corev1.Pod, without string) (r room) {
	byName := map[string]*host{}
	for _, node := range nodes {
		if node.Name != without {
			h := &host{Node: node, free: corev1.ResourceList{}}
			maps.Copy(h.free, node.Status.Allocatable.DeepCopy())
			r, byName[node.Name] = append(r, h), h
		}
	}
	for _, pod := range pods {
		if h := byName[pod.Spec.NodeName]; h != nil {
			h.take(pod)
		}
	}
	return r
}

func requests(pod *corev1.Pod) corev1.ResourceList {
	wanted := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	wanted[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return wanted
}

func (h *host) take(pod *corev1.Pod) {
	for name, amount := range requests(pod) {
		left := h.free[name]
		left.Sub(amount)
		h.free[name] = left
	}
	h.pods = append(h.pods, pod)
}

// place gives the pod the first node that fits, or says why none does.
func (r room) place(pod *corev1.Pod, volumes []*corev1.PersistentVolume) (objections string) {
	count := map[string]int{}
	for _, h := range r {
		objection := r.objection(h, pod, volumes)
		if objection == "" {
			h.take(pod)
			return ""
		}
		count[objection]++
	}
	if len(r) == 0 {
		return "there is no other node"
	}
	var parts []string
	for _, objection := range slices.Sorted(maps.Keys(count)) {
		parts = append(parts, fmt.Sprintf("%s %s", table.Count(count[objection], "node"), objection))
	}
	return strings.Join(parts, ", ")
}

func (r room) objection(h *host, pod *corev1.Pod, volumes []*corev1.PersistentVolume) string {
	if h.Spec.Unschedulable || marks.Condition(h.Node, corev1.NodeReady).Status != corev1.ConditionTrue {
		return "cordoned or not ready"
	}
	repels := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, h.Spec.Taints, pod.Spec.Tolerations, repels, true); found {
		return "with the taint " + taint.Key
	}
	// To the scheduler too, a selector that cannot be parsed matches nothing.
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(h.Node); !matches {
		return "outside its node selector or affinity"
	}
	for _, volume := range volumes {
		// A generic ephemeral volume is made anew with the pod.
		affinity, claim := volume.Spec.NodeAffinity, volume.Spec.ClaimRef
		madeAnew := claim != nil && ephemeral(pod, claim.Name)
		if affinity == nil || affinity.Required == nil || madeAnew {
			continue
		}
		if matches, _ := scheduling.MatchNodeSelectorTerms(h.Node, affinity.Required); !matches {
			return "out of reach of its volume"
		}
	}
	if r.shuns(h, pod) {
		return "barred by its anti-affinity"
	}
	wanted := requests(pod)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if amount := wanted[name]; !amount.IsZero() && amount.Cmp(h.free[name]) > 0 {
			return "short of " + string(name)
		}
	}
	return ""
}

func ephemeral(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil && pod.Name+"-"+v.Name == claim })
}

// shuns applies the pod's required anti-affinity, but for terms that select namespaces by label.
func (r room) shuns(h *host, pod *corev1.Pod) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		domain, inDomain := h.Labels[term.TopologyKey]
		if err != nil || !inDomain {
			continue
		}
		rival := func(other *corev1.Pod) bool {
			ownNamespace := len(term.Namespaces) == 0 && term.NamespaceSelector == nil && other.Namespace == pod.Namespace
			near := ownNamespace || slices.Contains(term.Namespaces, other.Namespace)
			return near && selector.Matches(labels.Set(other.Labels))
		}
		if slices.ContainsFunc(r, func(o *host) bool { return o.Labels[term.TopologyKey] == domain && slices.ContainsFunc(o.pods, rival) }) {
			return true
		}
	}
	return false
}
