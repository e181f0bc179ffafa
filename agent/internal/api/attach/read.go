package attach

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// Claim returns the name of the claim behind one of the pod's volumes, or "" for an inline volume.
func Claim(pod *corev1.Pod, volume corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return pod.Name + "-" + volume.Name
	}
	return ""
}

// Bound reads the volume to which a claim is bound. It returns nil if there is none yet.
func Bound(ctx context.Context, client *kube.Client, namespace, name string) (*corev1.PersistentVolume, error) {
	claim, err := client.Claims(namespace).Get(ctx, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	return client.Volumes().Get(ctx, claim.Spec.VolumeName)
}

// Of lists those of the pod's volumes that may be attached. It leaves out a claim that is
// missing or unbound.
func Of(ctx context.Context, client *kube.Client, pod *corev1.Pod) ([]Volume, error) {
	var volumes []Volume
	for _, source := range pod.Spec.Volumes {
		volume := Inline(source, pod.Namespace)
		if claim := Claim(pod, source); claim != "" {
			pv, err := Bound(ctx, client, pod.Namespace, claim)
			if kube.Ignore(err, kube.NotFound) != nil {
				return nil, err
			}
			if pv != nil {
				volume = Persistent(pv)
			}
		}
		if volume.Name != "" {
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}

type driverSpec struct {
	AttachRequired bool `json:"attachRequired"`
}

var driverKind = kube.Kind{Group: "storage.k8s.io", Version: "v1", Name: "CSIDriver", Plural: "csidrivers"}

// Required reports whether the volume is known to need attaching before it can be
// mounted. A driver whose CSIDriver cannot be read is not known to.
func (v Volume) Required(ctx context.Context, client *kube.Client) bool {
	if v.Driver == "" {
		return v.Always
	}
	driver, err := kube.Objects[kube.Object[driverSpec, struct{}]](client, driverKind, "").Get(ctx, v.Driver)
	return err == nil && driver.Spec.AttachRequired
}
