// Package attach knows how Kubernetes attaches volumes to nodes: which volumes a pod
// has, what a Node's status calls them, and what a forced detach does at the storage.
package attach

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

const csiPrefix = "kubernetes.io/csi/"

// Volume is a volume that may be attached to a node. The zero value is one that never is.
type Volume struct {
	// Name is how volumesAttached and volumesInUse of a Node's status spell it.
	Name core.VolumeName
	// Driver is the CSI driver, which may do without attaching.
	Driver string
	// Always means that the kind of volume is attached whatever drivers are installed.
	Always bool
}

// Persistent names a PersistentVolume. Kubernetes hands the in-tree volumes of cloud
// vendors to their CSI drivers, and so names them as CSI volumes.
func Persistent(pv *corev1.PersistentVolume) Volume {
	switch s := &pv.Spec; {
	case s.CSI != nil:
		return csi(s.CSI.Driver, s.CSI.VolumeHandle)
	case s.FC != nil:
		return fibreChannel(s.FC)
	case s.ISCSI != nil:
		return Volume{Name: name("kubernetes.io/iscsi/%s:%s:%d", s.ISCSI.TargetPortal, s.ISCSI.IQN, s.ISCSI.Lun), Always: true}
	case s.FlexVolume != nil:
		return Volume{Name: name("%s/%s", s.FlexVolume.Driver, pv.Name)}
	case s.AWSElasticBlockStore != nil:
		return csi("ebs.csi.aws.com", ebsHandle(s.AWSElasticBlockStore.VolumeID))
	case s.GCEPersistentDisk != nil:
		return csi("pd.csi.storage.gke.io", gceHandle(s.GCEPersistentDisk.PDName, pv.Labels))
	case s.AzureDisk != nil:
		return csi("disk.csi.azure.com", s.AzureDisk.DataDiskURI)
	case s.AzureFile != nil:
		return csi("file.csi.azure.com", azureFileHandle(pv))
	case s.Cinder != nil:
		return csi("cinder.csi.openstack.org", s.Cinder.VolumeID)
	case s.VsphereVolume != nil:
		return csi("csi.vsphere.vmware.com", s.VsphereVolume.VolumePath)
	case s.PortworxVolume != nil:
		// Before Kubernetes 1.33 its migration can be off, and the driver then has no say.
		return Volume{Name: csi("pxd.portworx.com", s.PortworxVolume.VolumeID).Name}
	}
	return Volume{}
}

// Inline names a volume that a pod in the namespace defines itself. An inline CSI
// volume is never attached.
func Inline(v corev1.Volume, namespace string) Volume {
	source := corev1.PersistentVolumeSource{
		FC: v.FC, AWSElasticBlockStore: v.AWSElasticBlockStore, GCEPersistentDisk: v.GCEPersistentDisk,
		AzureDisk: v.AzureDisk, VsphereVolume: v.VsphereVolume, PortworxVolume: v.PortworxVolume,
	}
	switch {
	case v.ISCSI != nil:
		source.ISCSI = &corev1.ISCSIPersistentVolumeSource{TargetPortal: v.ISCSI.TargetPortal, IQN: v.ISCSI.IQN, Lun: v.ISCSI.Lun}
	case v.FlexVolume != nil:
		source.FlexVolume = &corev1.FlexPersistentVolumeSource{Driver: v.FlexVolume.Driver}
	case v.Cinder != nil:
		source.Cinder = &corev1.CinderPersistentVolumeSource{VolumeID: v.Cinder.VolumeID}
	case v.AzureFile != nil:
		source.AzureFile = &corev1.AzureFilePersistentVolumeSource{
			SecretName: v.AzureFile.SecretName, ShareName: v.AzureFile.ShareName, SecretNamespace: &namespace,
		}
	}
	pv := corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}}
	pv.Name = v.Name
	return Persistent(&pv)
}

// Named is the volume that a Node's status names, as far as the name tells.
func Named(name core.VolumeName) Volume {
	volume := Volume{Name: name}
	if rest, found := strings.CutPrefix(string(name), csiPrefix); found {
		volume.Driver, _, _ = strings.Cut(rest, "^")
	}
	return volume
}

func name(format string, args ...any) core.VolumeName {
	return core.VolumeName(fmt.Sprintf(format, args...))
}

func csi(driver, handle string) Volume {
	return Volume{Name: name("%s%s^%s", csiPrefix, driver, handle), Driver: driver}
}

// fibreChannel spells a list as Go prints one, in brackets, because Kubernetes does.
func fibreChannel(fc *corev1.FCVolumeSource) Volume {
	switch {
	case len(fc.TargetWWNs) > 0 && fc.Lun != nil:
		return Volume{Name: name("kubernetes.io/fc/%v:%d", fc.TargetWWNs, *fc.Lun), Always: true}
	case len(fc.WWIDs) > 0:
		return Volume{Name: name("kubernetes.io/fc/%v", fc.WWIDs), Always: true}
	}
	return Volume{}
}

// ebsHandle drops the zone from an ID of the form aws://ZONE/ID.
func ebsHandle(id string) string {
	located, found := strings.CutPrefix(id, "aws://")
	if !found {
		return id
	}
	_, id, _ = strings.Cut(located, "/")
	return strings.Trim(id, "/")
}

// gceHandle places a disk by its volume's zone label, which lists several zones for a regional disk.
func gceHandle(disk string, labels map[string]string) string {
	const unknown = "UNSPECIFIED"
	zone, _, regional := strings.Cut(cmp.Or(labels[corev1.LabelFailureDomainBetaZone], labels[corev1.LabelTopologyZone], unknown), "__")
	place := "zones/" + zone
	if suffix := strings.LastIndex(zone, "-"); regional && suffix >= 0 {
		place = "regions/" + zone[:suffix]
	}
	return "projects/" + unknown + "/" + place + "/disks/" + disk
}

func azureFileHandle(pv *corev1.PersistentVolume) string {
	share := pv.Spec.AzureFile
	account := share.SecretName
	if _, rest, found := strings.Cut(account, "azure-storage-account-"); found {
		if end := strings.LastIndex(rest, "-secret"); end > 0 {
			account = rest[:end]
		}
	}
	var namespace string
	if share.SecretNamespace != nil {
		namespace = *share.SecretNamespace
	} else if pv.Spec.ClaimRef != nil {
		namespace = pv.Spec.ClaimRef.Namespace
	}
	return strings.Join([]string{pv.Annotations["kubernetes.io/azure-file-resource-group"], account, share.ShareName, pv.Name, namespace}, "#")
}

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
