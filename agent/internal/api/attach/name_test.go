package attach

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

func parse[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

// The names are those of Kubernetes 1.34. Each source is tried as a PersistentVolume and inline.
func TestVolumesAreNamedAsInANodesStatus(t *testing.T) {
	for source, want := range map[string]core.VolumeName{
		`{"fc":{"targetWWNs":["500a","500b"],"lun":2}}`:                                        "kubernetes.io/fc/[500a 500b]:2",
		`{"fc":{"wwids":["3600a"]}}`:                                                           "kubernetes.io/fc/[3600a]",
		`{"iscsi":{"targetPortal":"10.0.0.1","portals":["10.0.0.2"],"iqn":"iqn.x:a","lun":1}}`: "kubernetes.io/iscsi/10.0.0.1:iqn.x:a:1",
		`{"flexVolume":{"driver":"vendor/lvm"}}`:                                               "vendor/lvm/data",
		`{"awsElasticBlockStore":{"volumeID":"vol-1"}}`:                                        "kubernetes.io/csi/ebs.csi.aws.com^vol-1",
		`{"awsElasticBlockStore":{"volumeID":"aws://us-east-1a/vol-1"}}`:                       "kubernetes.io/csi/ebs.csi.aws.com^vol-1",
		`{"awsElasticBlockStore":{"volumeID":"aws:///vol-1"}}`:                                 "kubernetes.io/csi/ebs.csi.aws.com^vol-1",
		`{"gcePersistentDisk":{"pdName":"d"}}`:                                                 "kubernetes.io/csi/pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d",
		`{"azureDisk":{"diskName":"d","diskURI":"/subscriptions/s/disks/d"}}`:                  "kubernetes.io/csi/disk.csi.azure.com^/subscriptions/s/disks/d",
		`{"azureFile":{"secretName":"azure-storage-account-acme-secret","shareName":"s"}}`:     "kubernetes.io/csi/file.csi.azure.com^#acme#s#data#shop",
		`{"azureFile":{"secretName":"key","shareName":"s"}}`:                                   "kubernetes.io/csi/file.csi.azure.com^#key#s#data#shop",
		`{"cinder":{"volumeID":"c"}}`:                                                          "kubernetes.io/csi/cinder.csi.openstack.org^c",
		`{"vsphereVolume":{"volumePath":"[store] a.vmdk"}}`:                                    "kubernetes.io/csi/csi.vsphere.vmware.com^[store] a.vmdk",
		`{"portworxVolume":{"volumeID":"p"}}`:                                                  "kubernetes.io/csi/pxd.portworx.com^p",
		`{"nfs":{"server":"s","path":"/"}}`:                                                    "",
		`{"fc":{}}`:                                                                            "",
	} {
		pv := parse[corev1.PersistentVolume](t, `{"metadata":{"name":"data"},"spec":`+source+`}`)
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop"}
		inline := corev1.Volume{Name: "data", VolumeSource: parse[corev1.VolumeSource](t, source)}
		if got, inlined := Persistent(&pv), Inline(inline, "shop"); got.Name != want || inlined != got {
			t.Errorf("%s: got %v, and inline %v; want %s", source, got, inlined, want)
		}
	}
}

func TestZoneLabelsPlaceAGoogleDisk(t *testing.T) {
	for labels, want := range map[string]string{
		`{"topology.kubernetes.io/zone":"us-west1-a"}`:                                              "zones/us-west1-a",
		`{"topology.kubernetes.io/zone":"us-west1-a__us-west1-b"}`:                                  "regions/us-west1",
		`{"topology.kubernetes.io/zone":"x","failure-domain.beta.kubernetes.io/zone":"us-west1-b"}`: "zones/us-west1-b",
	} {
		if got := gceHandle("d", parse[map[string]string](t, labels)); got != "projects/UNSPECIFIED/"+want+"/disks/d" {
			t.Errorf("%s: got %s, want %s", labels, got, want)
		}
	}
}

func TestAnInlineCSIVolumeIsNeverAttached(t *testing.T) {
	if got := Inline(parse[corev1.Volume](t, `{"name":"a","csi":{"driver":"d"}}`), "shop"); got != (Volume{}) {
		t.Errorf("got %v", got)
	}
}
