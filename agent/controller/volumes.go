package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/picket-dev/picket/agent/internal/api/attach"
	"github.com/picket-dev/picket/agent/internal/core"
)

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
