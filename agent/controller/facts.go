package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/kube"
	"github.com/picket-dev/picket/agent/internal/marks"
	"github.com/picket-dev/picket/agent/internal/pods"
)

var errNoNode = errors.New("the Node is gone")

// dossier is the facts on one node, with the objects that they were read from.
type dossier struct {
	core.Facts
	node *corev1.Node
	pods map[core.PodUID]*corev1.Pod
}

// gather reads the facts afresh, in the order that core.Facts demands.
func (r *replica) gather(ctx context.Context, name core.NodeName) (*dossier, error) {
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

	if err := r.gatherPods(ctx, name, d); err != nil {
		return nil, err
	}

	object, err := r.client.Leases(r.opts.Namespace).Get(ctx, string(name))
	switch kube.Classify(err) {
	case kube.OK:
		if lease, ok := r.decode(object); ok {
			d.Lease = &lease
		}
	case kube.NotFound:
	default:
		return nil, fmt.Errorf("reading the Lease: %w", err)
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
			Finished:    object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed,
			Terminating: object.DeletionTimestamp != nil,
			Deleted:     object.DeletionTimestamp != nil && grace != nil && *grace == 0,
		}
		pod.Pod, _ = policy.Classify(object, labels[object.Namespace])
		if len(d.Node.Attached) > 0 {
			if pod.Volumes, err = r.volumes(ctx, object); err != nil {
				return fmt.Errorf("reading the volumes of pod %s/%s: %w", object.Namespace, object.Name, err)
			}
		}
		d.Pods, d.pods[pod.UID] = append(d.Pods, pod), object
	}
	return nil
}

// volumes names the pod's CSI volumes as a Node's status does. Any other attached
// volume stays unaccounted for, and so keeps the out-of-service taint away.
func (r *replica) volumes(ctx context.Context, pod *corev1.Pod) ([]core.VolumeName, error) {
	var names []core.VolumeName
	for _, volume := range pod.Spec.Volumes {
		var claim string
		switch {
		case volume.PersistentVolumeClaim != nil:
			claim = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			claim = pod.Name + "-" + volume.Name
		default:
			continue
		}
		csi, err := r.boundVolume(ctx, pod.Namespace, claim)
		if err != nil && kube.Classify(err) != kube.NotFound {
			return nil, err
		}
		if csi != nil {
			names = append(names, core.VolumeName(fmt.Sprintf("kubernetes.io/csi/%s^%s", csi.Driver, csi.VolumeHandle)))
		}
	}
	return names, nil
}

func (r *replica) boundVolume(ctx context.Context, namespace, name string) (*corev1.CSIPersistentVolumeSource, error) {
	claim, err := r.client.Claims(namespace).Get(ctx, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	volume, err := r.client.Volumes().Get(ctx, claim.Spec.VolumeName)
	if err != nil {
		return nil, err
	}
	return volume.Spec.CSI, nil
}
