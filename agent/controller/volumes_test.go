package controller

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// revokedNode is the API's account of the node a, whose Lease is revoked.
type revokedNode struct {
	record core.Record
	// status holds fields of the Node's status, and volumes the source of each claim's volume.
	status  string
	pods    []string
	volumes map[string]string
}

// claimant is a pod with a claim of its own name.
func claimant(name string, phase corev1.PodPhase) string {
	return fmt.Sprintf(`{"metadata":{"namespace":"shop","name":%[1]q,"uid":%[1]q,"ownerReferences":[{"kind":"StatefulSet","controller":true}]},
		"spec":{"volumes":[{"name":"v","persistentVolumeClaim":{"claimName":%[1]q}}]},"status":{"phase":%q}}`, name, phase)
}

// look has a replica read the node from a server that answers as the API would, and decide.
func (n revokedNode) look(t *testing.T) (*dossier, core.Plan) {
	t.Helper()
	lease := core.Lease{UID: "lease", Record: n.record}
	lease.Node, lease.State, lease.Reason, lease.Timing = "a", core.Revoked, core.ReasonIsolated, config.Default().Timing
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		dir, name := path.Split(r.URL.Path)
		var body string
		switch resource := path.Base(dir); {
		case resource == "nodes":
			body = fmt.Sprintf(`{"kind":"Node","apiVersion":"v1","metadata":{"name":"a","annotations":{%q:"true"}},"status":{%s}}`, controllerAttaches, n.status)
		case name == "pods":
			body = `{"kind":"PodList","apiVersion":"v1","items":[` + strings.Join(n.pods, ",") + `]}`
		case name == "namespaces":
			body = `{"kind":"NamespaceList","apiVersion":"v1"}`
		case resource == "leases":
			object := codec.EncodeLease(lease, time.Now())
			object.Kind, object.APIVersion = "Lease", "coordination.k8s.io/v1"
			data, _ := json.Marshal(object)
			body = string(data)
		case resource == "persistentvolumeclaims":
			body = fmt.Sprintf(`{"kind":"PersistentVolumeClaim","apiVersion":"v1","spec":{"volumeName":%q}}`, name)
		case resource == "persistentvolumes":
			body = `{"kind":"PersistentVolume","apiVersion":"v1","spec":` + n.volumes[name] + `}`
		case resource == "csidrivers" && name != "missing":
			body = fmt.Sprintf(`{"kind":"CSIDriver","apiVersion":"storage.k8s.io/v1","spec":{"attachRequired":%t}}`, name == "disk")
		default:
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte(body))
	}))
	defer server.Close()
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	r := &replica{client: client, log: slog.New(slog.DiscardHandler), opts: Options{Namespace: "picket-system"}}
	r.config.Store(new(config.Default()))

	start := core.Instant(time.Hour)
	controller := core.NewController(start)
	controller.SetLease(start, lease)
	k := core.NewQueue(controller, "").Next(start.Add(lease.Timing.Term))[0].Case
	d, err := r.gather(t.Context(), r.client, k)
	if err != nil {
		t.Fatal(err)
	}
	return d, k.Decide(d.Facts)
}

func csiVolume(driver, handle string) string {
	return fmt.Sprintf(`{"csi":{"driver":%q,"volumeHandle":%q}}`, driver, handle)
}

func TestWhichUnlistedPodsTheAPIProvesUnstarted(t *testing.T) {
	n := revokedNode{
		status: `"volumesAttached":[{"name":"kubernetes.io/csi/missing^attached"}],"volumesInUse":["kubernetes.io/csi/disk^in-use"]`,
		volumes: map[string]string{
			"attached": csiVolume("missing", "attached"), "attaching": csiVolume("disk", "attaching"), "fc": `{"fc":{"wwids":["1"]}}`,
			"in-use": csiVolume("disk", "in-use"), "no-attach": csiVolume("files", "no-attach"), "no-driver": csiVolume("missing", "no-driver"),
			"ran": csiVolume("disk", "ran"),
			"local": `{"csi":{"driver":"disk","volumeHandle":"local"},"nodeAffinity":{"required":{"nodeSelectorTerms":[
				{"matchExpressions":[{"key":"kubernetes.io/hostname","operator":"In","values":["a"]}]}]}}}`,
		},
		pods: []string{claimant("ran", corev1.PodRunning)},
	}
	for _, name := range []string{"attached", "attaching", "fc", "in-use", "local", "no-attach", "no-driver"} {
		n.pods = append(n.pods, claimant(name, corev1.PodPending))
	}
	d, plan := n.look(t)
	var released []core.PodUID
	for _, pod := range plan.Write.Released {
		released = append(released, pod.UID)
	}
	if !slices.Equal(released, []core.PodUID{"attached", "attaching", "fc"}) {
		t.Errorf("released %v", released)
	}
	condition, _ := nextCondition(corev1.NodeCondition{}, d, plan)
	if want := "its pods are released, except shop/in-use (NotListed: its Lease does not say"; !strings.Contains(condition.Message, want) {
		t.Errorf("the condition says %q", condition.Message)
	}
}

// The released pod has left the API by the time that its volume is detached.
func TestCephsFencingIsSeenInTheAPI(t *testing.T) {
	const volume = "kubernetes.io/csi/rbd.csi.ceph.com^1"
	plugin := func(fencing bool) string {
		return fmt.Sprintf(`{"metadata":{"uid":"plugin","ownerReferences":[{"kind":"DaemonSet","controller":true}]},
			"spec":{"containers":[{"args":["--drivername=rbd.csi.ceph.com","--enable-fencing=%t"]}]}}`, fencing)
	}
	for name, c := range map[string]struct {
		pods                      []string
		outOfService, blocklisted bool
	}{
		"off":                         {[]string{plugin(false), claimant("stays", corev1.PodRunning)}, true, false},
		"on":                          {[]string{plugin(true)}, true, true},
		"on, and a Ceph pod stays up": {[]string{plugin(true), claimant("stays", corev1.PodRunning)}, false, false},
	} {
		_, plan := revokedNode{
			record: core.Record{Spared: []core.PodUID{"stays"}, Released: []core.ReleasedPod{{UID: "db", Volumes: []core.VolumeName{volume}, Deleted: true}}},
			status: `"volumesAttached":[{"name":"` + volume + `"}]`, pods: c.pods,
			volumes: map[string]string{"stays": csiVolume("cephfs.csi.ceph.com", "2")},
		}.look(t)
		if plan.Marks.OutOfService != c.outOfService || plan.Marks.Blocklisted != c.blocklisted {
			t.Errorf("%s: got %+v", name, plan.Marks)
		}
	}
}
