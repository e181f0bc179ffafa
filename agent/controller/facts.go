package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
func (r *replica) gather(ctx context.Context, k core.Case) (*dossier, error) {
	name := k.Node
	node, err := r.client.Nodes().Get(ctx, string(name))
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
	d.Node.ReportsFirst = node.Annotations[controllerAttaches] == "true"

	if err := r.gatherPods(ctx, name, d); err != nil {
		return nil, err
	}

	object, err := r.client.Leases(r.opts.Namespace).Find(ctx, string(name))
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
	return d, nil
}

func (r *replica) gatherPods(ctx context.Context, name core.NodeName, d *dossier) error {
	bound, err := r.client.Pods(metav1.NamespaceAll).List(ctx, pods.On(name))
	if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	labelled, err := r.client.Namespaces().List(ctx, metav1.ListOptions{LabelSelector: pods.ModeLabel})
	if err != nil {
		return fmt.Errorf("listing namespaces: %w", err)
	}
	labels := map[string]map[string]string{}
	for _, namespace := range labelled {
		labels[namespace.Name] = namespace.Labels
	}

	policy := pods.Policy{Config: r.currentConfig(), OwnNamespace: r.opts.Namespace}
	for _, object := range bound {
		grace := object.DeletionGracePeriodSeconds
		pod := core.BoundPod{
			Addresses:   pods.Addresses(object),
			Ready:       pods.Ready(object),
			Pending:     pods.Pending(object),
			Finished:    pods.Finished(object),
			Terminating: object.DeletionTimestamp != nil,
			Deleted:     object.DeletionTimestamp != nil && grace != nil && *grace == 0,
		}
		pod.Pod, _ = policy.Classify(object, labels[object.Namespace])
		d.Pods, d.pods[pod.UID] = append(d.Pods, pod), object
	}
	return nil
}
