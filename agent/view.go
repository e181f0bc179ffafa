package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// view is the agent's picture of the API: its own Node, that Node's pods, and
// the modes of namespaces. A map is nil until its first list has come.
type view struct {
	pods map[types.UID]*corev1.Pod
	// modes has the mode label of each namespace that has one.
	modes map[string]map[string]string
	// classified is what the core was last told.
	classified []core.Pod
	nodeGone   bool
	// keyErr is why the gossip keys could not be read.
	keyErr error
	// api is how the last request on the node's Lease ended.
	api kube.Outcome
	// etcd is the answer to the last question about the node's member of etcd.
	etcd core.EtcdAnswer
}

func (n *node) self() core.Self {
	return core.Self{
		Node: core.NodeName(n.opts.Node), NodeUID: n.contacts.Node, BootID: n.bootID, AgentPod: cmp.Or(core.PodUID(n.opts.PodUID), n.anchor.uid),
		Zone: n.contacts.Zone, Address: n.gossipAddress(), Etcd: n.view.etcd,
		KeyID: gossipkey.ID(n.contacts.Keys), KeyRing: gossipkey.RingID(n.contacts.Keys), PublicKey: n.peers.keys.Public(),
	}
}

func (n *node) watchNode(ctx context.Context) {
	requests := n.followRequests(ctx)
	kube.MirrorOne(ctx, n.client.Nodes(), n.opts.Node, func(object *corev1.Node) {
		requests(object)
		n.tell(ctx, func(core.Instant) {
			n.anchor.sawNode(object)
			if n.view.nodeGone = object == nil; object == nil {
				n.log.Warn("The API has no Node of this name")
				return
			}
			n.contacts.Node, n.contacts.Zone = core.NodeUID(object.UID), object.Labels[corev1.LabelTopologyZone]
			n.contacts.Address = cmp.Or(internalAddress(object), n.contacts.Address)
			n.connect()
		})
	})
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
func (n *node) change(ctx context.Context, edit func()) {
	n.tell(ctx, func(core.Instant) {
		edit()
		n.classifyPods()
	})
}

func (n *node) watchPods(ctx context.Context) {
	keep := func(pod *corev1.Pod) {
		pods.Slim(pod)
		n.view.pods[pod.UID] = pod
	}
	n.client.Pods(metav1.NamespaceAll).Mirror(ctx, pods.On(core.NodeName(n.opts.Node)), kube.Handler[corev1.Pod]{
		Replace: func(all []*corev1.Pod) {
			n.change(ctx, func() {
				n.view.pods = map[types.UID]*corev1.Pod{}
				kube.Each(keep)(all)
			})
		},
		Update: func(pod *corev1.Pod) { n.change(ctx, func() { keep(pod) }) },
		Delete: func(pod *corev1.Pod) { n.change(ctx, func() { delete(n.view.pods, pod.UID) }) },
	})
}

func (n *node) watchNamespaces(ctx context.Context) {
	keep := func(ns *corev1.Namespace) {
		n.view.modes[ns.Name] = map[string]string{pods.ModeLabel: ns.Labels[pods.ModeLabel]}
	}
	n.client.Namespaces().Mirror(ctx, metav1.ListOptions{LabelSelector: pods.ModeLabel}, kube.Handler[corev1.Namespace]{
		Replace: func(all []*corev1.Namespace) {
			n.change(ctx, func() {
				n.view.modes = map[string]map[string]string{}
				kube.Each(keep)(all)
			})
		},
		Update: func(ns *corev1.Namespace) { n.change(ctx, func() { keep(ns) }) },
		Delete: func(ns *corev1.Namespace) { n.change(ctx, func() { delete(n.view.modes, ns.Name) }) },
	})
}

// classifyPods tells the core the modes of the node's pods. Until both lists have
// come, the core goes by what the previous agent stored.
func (n *node) classifyPods() {
	v := &n.view
	if v.pods == nil || v.modes == nil {
		return
	}
	n.checkOwnPod(v.pods[types.UID(n.opts.PodUID)])
	n.listAnchors()
	n.classifyLinked()
	policy := pods.Policy{Config: n.config, OwnNamespace: n.opts.Namespace}
	classified := make([]core.Pod, 0, len(v.pods))
	for _, object := range v.pods {
		pod, source := policy.Classify(object, v.modes[object.Namespace])
		classified = append(classified, pod)
		if len(source.Invalid) > 0 && !slices.Contains(v.classified, pod) {
			n.log.Warn("Ignored a mode label", "namespace", object.Namespace, "pod", object.Name, "error", source.Invalid[0].String())
		}
	}
	// A mirror pod names its static pod in an annotation, and must not shield another by that.
	rank := map[bool]int{true: 1}
	slices.SortFunc(classified, func(a, b core.Pod) int { return cmp.Or(cmp.Compare(a.UID, b.UID), rank[a.Pinned]-rank[b.Pinned]) })
	classified = slices.CompactFunc(classified, func(a, b core.Pod) bool { return a.UID == b.UID })
	if v.classified == nil || !slices.Equal(classified, v.classified) {
		v.classified = classified
		n.core.SetPods(classified)
	}
}
