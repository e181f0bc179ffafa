package controller

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/kube"
)

// volumeTimeout is the most that looking up volumes may delay a release.
const volumeTimeout = 2 * time.Second

// gatherVolumes finds the pods' volumes. If it cannot, the release goes on as if
// nothing were attached, and so without the out-of-service taint.
func (r *replica) gatherVolumes(ctx context.Context, d *dossier) {
	ctx, cancel := context.WithTimeout(ctx, volumeTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(maxRequests)
	for i := range d.Pods {
		pod := &d.Pods[i]
		group.Go(func() (err error) {
			pod.Volumes, err = r.volumes(ctx, d.pods[pod.UID])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		r.log.Warn("Cannot tell whose volumes are attached, so they may be detached late", "node", d.node.Name, "error", err)
		d.Node.Attached = nil
	}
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
