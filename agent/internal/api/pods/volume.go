package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// hasVolume reports whether the pod can write to storage that another node could mount.
func hasVolume(pod *corev1.Pod) bool { return slices.ContainsFunc(pod.Spec.Volumes, Shared) }

// Shared reports whether a pod can write through this volume to storage that another
// node could mount. Every claim counts, because the pod does not say what is behind it.
// So does a kind of source that this release does not know.
func Shared(volume corev1.Volume) bool {
	return !nodeLocal(&volume.VolumeSource) && !readOnlyInline(&volume.VolumeSource)
}

func nodeLocal(s *corev1.VolumeSource) bool {
	onDisk := s.HostPath != nil || s.EmptyDir != nil || s.GitRepo != nil || s.Image != nil
	projected := s.Secret != nil || s.ConfigMap != nil || s.DownwardAPI != nil || s.Projected != nil
	return onDisk || projected
}

func readOnlyInline(s *corev1.VolumeSource) bool {
	switch {
	case s.CSI != nil:
		return s.CSI.ReadOnly != nil && *s.CSI.ReadOnly
	case s.NFS != nil:
		return s.NFS.ReadOnly
	case s.ISCSI != nil:
		return s.ISCSI.ReadOnly
	case s.FC != nil:
		return s.FC.ReadOnly
	case s.RBD != nil:
		return s.RBD.ReadOnly
	case s.CephFS != nil:
		return s.CephFS.ReadOnly
	case s.Glusterfs != nil:
		return s.Glusterfs.ReadOnly
	case s.FlexVolume != nil:
		return s.FlexVolume.ReadOnly
	case s.AWSElasticBlockStore != nil:
		return s.AWSElasticBlockStore.ReadOnly
	case s.GCEPersistentDisk != nil:
		return s.GCEPersistentDisk.ReadOnly
	case s.AzureDisk != nil:
		return s.AzureDisk.ReadOnly != nil && *s.AzureDisk.ReadOnly
	case s.AzureFile != nil:
		return s.AzureFile.ReadOnly
	case s.Cinder != nil:
		return s.Cinder.ReadOnly
	case s.PortworxVolume != nil:
		return s.PortworxVolume.ReadOnly
	case s.Quobyte != nil:
		return s.Quobyte.ReadOnly
	case s.ScaleIO != nil:
		return s.ScaleIO.ReadOnly
	case s.StorageOS != nil:
		return s.StorageOS.ReadOnly
	}
	return false
}
