package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	componentLabel, anchorComponent = "app.kubernetes.io/component", "anchor"
	// agentLabel, with the value underSystemd, has the chart give a node an anchor.
	agentLabel, underSystemd = "picket.dev/agent", "systemd"
)

// view is the agent's picture of the API. Each of its objects and maps is nil until the API has shown it.
type view struct {
	*process
	settings *settings
	ties     *ties

	// node has the metadata of the last Node of this name.
	node     *corev1.Node
	nodeGone bool
	pods     map[types.UID]*corev1.Pod
	// modes has the mode label of each namespace that has one.
	modes      map[string]map[string]string
	suspension *ownSuspension
	// classified is what the core was last told, and changed means that the add-ons have yet to be.
	classified []core.Pod
	changed    bool
}

// watch starts the watches. It calls nodeChanged in the loop.
func (v *view) watch(ctx context.Context, nodeChanged func(*corev1.Node)) {
	go v.watchPods(ctx)
	go v.watchNamespaces(ctx)
	go kube.MirrorOne(ctx, v.client.ConfigMaps(v.opts.Namespace), suspension.ConfigMap, func(object *corev1.ConfigMap) {
		asked := readSuspension(object, v.name())
		v.tell(ctx, func(core.Instant, *core.Agent) { v.suspension = asked })
	})
	go kube.MirrorOne(ctx, v.client.Nodes(), v.opts.Node, func(object *corev1.Node) {
		v.tell(ctx, func(_ core.Instant, c *core.Agent) {
			c.ExpectAnchor(object != nil && object.Labels[agentLabel] == underSystemd)
			if v.nodeGone = object == nil; object == nil {
				v.log.Warn("The API has no Node of this name")
				return
			}
			v.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: object.Name, UID: object.UID, Annotations: object.Annotations}}
			nodeChanged(object)
		})
	})
}

func (v *view) ownPod() *corev1.Pod { return v.pods[types.UID(v.opts.PodUID)] }

func (v *view) ownPods() (own core.OwnPods) {
	if pod := v.ownPod(); pod != nil {
		own.Listed, own.Terminating = true, pod.DeletionTimestamp != nil
	}
	for uid, pod := range v.pods {
		if pod.Namespace == v.opts.Namespace && pod.Labels[componentLabel] == anchorComponent && pod.DeletionTimestamp == nil {
			own.Anchors = append(own.Anchors, core.PodUID(uid))
		}
	}
	return own
}

// atStake names the pods that a fence stops.
func (v *view) atStake() (names []string) {
	for _, pod := range v.classified {
		if object := v.pods[types.UID(pod.UID)]; object != nil && pod.Mode != core.ModeExempt {
			names = append(names, object.Namespace+"/"+object.Name)
		}
	}
	slices.Sort(names)
	return names
}

func internalAddress(node *corev1.Node) netip.Addr {
	for _, address := range node.Status.Addresses {
		if addr, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			return addr
		}
	}
	return netip.Addr{}
}

// change applies an edit of the view in the loop.
func (v *view) change(ctx context.Context, edit func()) {
	v.tell(ctx, func(_ core.Instant, c *core.Agent) {
		if edit(); v.pods != nil {
			v.ties.follow(ctx, v.pods, v.classify)
		}
		v.classify(c)
	})
}

func (v *view) watchPods(ctx context.Context) {
	keep := func(pod *corev1.Pod) {
		pods.Slim(pod)
		v.pods[pod.UID] = pod
	}
	v.client.Pods(metav1.NamespaceAll).Mirror(ctx, pods.On(v.name()), kube.Handler[corev1.Pod]{
		Replace: func(all []*corev1.Pod) {
			v.change(ctx, func() {
				v.pods = map[types.UID]*corev1.Pod{}
				kube.Each(keep)(all)
			})
		},
		Update: func(pod *corev1.Pod) { v.change(ctx, func() { keep(pod) }) },
		Delete: func(pod *corev1.Pod) { v.change(ctx, func() { delete(v.pods, pod.UID) }) },
	})
}

func (v *view) watchNamespaces(ctx context.Context) {
	keep := func(ns *corev1.Namespace) {
		v.modes[ns.Name] = map[string]string{pods.ModeLabel: ns.Labels[pods.ModeLabel]}
	}
	v.client.Namespaces().Mirror(ctx, metav1.ListOptions{LabelSelector: pods.ModeLabel}, kube.Handler[corev1.Namespace]{
		Replace: func(all []*corev1.Namespace) {
			v.change(ctx, func() {
				v.modes = map[string]map[string]string{}
				kube.Each(keep)(all)
			})
		},
		Update: func(ns *corev1.Namespace) { v.change(ctx, func() { keep(ns) }) },
		Delete: func(ns *corev1.Namespace) { v.change(ctx, func() { delete(v.modes, ns.Name) }) },
	})
}

// classify tells the core the modes of the node's pods. Until both lists have
// come, the core goes by what the previous agent stored.
func (v *view) classify(c *core.Agent) {
	if v.changed = true; v.pods != nil {
		c.SetOwnPods(v.ownPods())
	}
	if v.pods == nil || v.modes == nil {
		return
	}
	policy := pods.Policy{Config: v.settings.Config, OwnNamespace: v.opts.Namespace}
	classified := make([]core.Pod, 0, len(v.pods))
	for _, object := range v.pods {
		// A finalizer may keep a pod in the API for ever, and nothing on the node waits for that.
		if pods.Deleted(object) {
			continue
		}
		pod, source := policy.Classify(object, v.modes[object.Namespace])
		pod.Tied = pod.Tied || v.ties.local[object.UID]
		classified = append(classified, pod)
		if len(source.Invalid) > 0 && !slices.Contains(v.classified, pod) {
			v.log.Warn("Ignored a mode label", "namespace", object.Namespace, "pod", object.Name, "error", source.Invalid[0].String())
		}
	}
	// A mirror pod names its static pod in an annotation, and must not shield another by that.
	rank := map[bool]int{true: 1}
	slices.SortFunc(classified, func(a, b core.Pod) int { return cmp.Or(cmp.Compare(a.UID, b.UID), rank[a.Pinned]-rank[b.Pinned]) })
	classified = slices.CompactFunc(classified, func(a, b core.Pod) bool { return a.UID == b.UID })
	if v.classified == nil || !slices.Equal(classified, v.classified) {
		v.classified = classified
		c.SetPods(clock.Now(), classified)
	}
}
