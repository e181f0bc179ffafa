package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// controllerAttaches is the annotation by which a kubelet says that it leaves attaching
// to the control plane. Only then does it report a volume as in use before it mounts it.
const controllerAttaches = "volumes.kubernetes.io/controller-managed-attach-detach"

var errNoNode = errors.New("the Node is gone")

// dossier is the facts on one node, with the objects that they were read from.
type dossier struct {
	core.Facts
	node *corev1.Node
	pods map[core.PodUID]*corev1.Pod
}

// gather reads the facts afresh, in the order that core.Facts demands.
func (r *replica) gather(ctx context.Context, client *kube.Client, k core.Case) (*dossier, error) {
	name := k.Node
	node, err := client.Nodes().Get(ctx, string(name))
	if kube.Classify(err) == kube.NotFound {
		return nil, errNoNode
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Node: %w", err)
	}
	d := &dossier{node: node, pods: map[core.PodUID]*corev1.Pod{}}
	d.Node = core.NodeFacts{UID: core.NodeUID(node.UID), BootID: core.BootID(node.Status.NodeInfo.BootID), Marks: marks.Read(node)}
	for _, volume := range node.Status.VolumesAttached {
		d.Node.Attached = append(d.Node.Attached, core.VolumeName(volume.Name))
	}
	for _, volume := range node.Status.VolumesInUse {
		d.Node.InUse = append(d.Node.InUse, core.VolumeName(volume))
	}
	tainted := func(key string) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key && t.Effect == corev1.TaintEffectNoExecute })
	}
	d.Node.Unreachable = tainted(corev1.TaintNodeUnreachable) && !tainted(corev1.TaintNodeOutOfService)
	d.Node.Room = int(node.Status.Allocatable.Pods().Value())
	d.Node.ReportsFirst = node.Annotations[controllerAttaches] == "true"

	if err := r.gatherPods(ctx, client, name, d); err != nil {
		return nil, err
	}

	object, err := client.Leases(r.opts.Namespace).Find(ctx, string(name))
	if err != nil {
		return nil, fmt.Errorf("reading the Lease: %w", err)
	}
	if object != nil {
		if lease, ok := r.decode(object); ok {
			d.Lease = &lease
		}
	}
	if d.Lease != nil && k.MayRelease(d.Lease) && d.needsVolumes() {
		r.gatherVolumes(ctx, d)
	}
	if d.Lease != nil {
		r.gatherTies(ctx, client, d)
	}
	if k.HeldDown {
		d.RoomNeeded = r.roomNeeded(ctx, node)
	}
	return d, nil
}

// roomNeeded reports whether a pod has found no node since this one was tainted. A pod that
// has waited for longer, or that tolerates the taint, has some other trouble.
func (r *replica) roomNeeded(ctx context.Context, node *corev1.Node) bool {
	waiting, err := r.client.Pods(metav1.NamespaceAll).List(ctx, pods.On(""))
	if err != nil {
		r.log.Warn("Cannot tell whether pods are waiting for a node", "node", node.Name, "error", err)
	}
	tainted := marks.Condition(node, marks.Partitioned).LastTransitionTime
	return slices.ContainsFunc(waiting, func(pod *corev1.Pod) bool {
		tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			everyKey := t.Key == "" && t.Operator == corev1.TolerationOpExists
			return (everyKey || t.Key == marks.IsolatedTaint) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
		})
		return !tolerates && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && !c.LastTransitionTime.Before(&tainted)
		})
	})
}

func (r *replica) gatherPods(ctx context.Context, client *kube.Client, name core.NodeName, d *dossier) error {
	bound, err := client.Pods(metav1.NamespaceAll).List(ctx, pods.On(name))
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	labelled, err := client.Namespaces().List(ctx, metav1.ListOptions{LabelSelector: pods.ModeLabel})
	if err != nil {
		return fmt.Errorf("listing namespaces: %w", err)
	}
	labels := map[string]map[string]string{}
	for _, namespace := range labelled {
		labels[namespace.Name] = namespace.Labels
	}

	policy := pods.Policy{Config: r.currentConfig(), OwnNamespace: r.opts.Namespace}
	for _, object := range bound {
		pod := core.BoundPod{
			Addresses:   pods.Addresses(object),
			Sole:        pods.Marked(object) || pods.OfJob(object),
			Ready:       pods.Ready(object),
			Pending:     pods.Pending(object),
			Terminating: object.DeletionTimestamp != nil,
			Deleted:     pods.Deleted(object) && len(object.Finalizers) > 0,
		}
		pod.Pod, _ = policy.Classify(object, labels[object.Namespace])
		d.Pods, d.pods[pod.UID] = append(d.Pods, pod), object
		component := object.Labels["app.kubernetes.io/component"]
		d.HasAgent = d.HasAgent || object.Namespace == r.opts.Namespace && (component == "agent" || component == "anchor") && !pod.Pending
	}
	return nil
}

// volumeTimeout is the most that looking up volumes may delay a release.
const volumeTimeout = 2 * time.Second

// needsVolumes reports whether any decision could turn on whose volumes are which.
func (d *dossier) needsVolumes() bool {
	return len(d.Node.Attached) > 0 || slices.ContainsFunc(d.Pods, d.mayBeUnstarted)
}

// mayBeUnstarted reports whether the pod's release rests on a proof that it never started.
func (d *dossier) mayBeUnstarted(pod core.BoundPod) bool {
	return pod.HasVolume && pod.Pending && !slices.Contains(d.Lease.Fenceable, pod.UID)
}

// gatherTies finds the pods with local volumes among those that may be released although the Lease says
// nothing of them: on an operator's word, or because they never started.
func (r *replica) gatherTies(ctx context.Context, client *kube.Client, d *dossier) {
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	for i := range d.Pods {
		pod := &d.Pods[i]
		unlisted := d.Lease.Reason == core.ReasonPoweredOff || len(pod.Attachable) > 0
		if unlisted && !pod.Tied && !slices.Contains(d.Lease.Fenceable, pod.UID) {
			// As for an agent, a volume that cannot be looked up can move.
			pod.Tied, _ = attach.Ties(ctx, client, d.pods[pod.UID])
		}
	}
}

// gatherVolumes finds the pods' volumes. If it cannot, the release goes on as if
// nothing were attached, and so without the out-of-service taint.
func (r *replica) gatherVolumes(ctx context.Context, d *dossier) {
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	ceph := attach.FindCephFencing(slices.Collect(maps.Values(d.pods)))
	d.Node.Blocklisting = slices.DeleteFunc(slices.Clone(d.Node.Attached), func(name core.VolumeName) bool {
		return !ceph.Blocklists(attach.Named(name))
	})
	var group errgroup.Group
	group.SetLimit(maxRequests)
	for i := range d.Pods {
		pod := &d.Pods[i]
		group.Go(func() error {
			volumes, err := attach.Of(ctx, r.client, d.pods[pod.UID])
			for _, volume := range volumes {
				pod.Volumes = append(pod.Volumes, volume.Name)
				if d.mayBeUnstarted(*pod) && (slices.Contains(d.Node.Attached, volume.Name) || volume.Required(ctx, r.client)) {
					pod.Attachable = append(pod.Attachable, volume.Name)
				}
				pod.Blocklistable = pod.Blocklistable || ceph.ShutsOut(volume)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		r.log.Warn("Cannot tell whose volumes are attached, so they may be detached late", "node", d.node.Name, "error", err)
		d.Node.Attached = nil
	}
}
