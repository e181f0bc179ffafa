package controller

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// leaseIn is the Lease of the node a, at resourceVersion 20.
func leaseIn(state core.State, released ...core.PodUID) core.Lease {
	lease := core.Lease{UID: "lease-uid", Version: "20", Record: core.Record{
		Self:  core.Self{Node: "a", NodeUID: "node-uid", BootID: "boot"},
		State: state, Reason: core.ReasonIsolated, Revision: 7, Timing: config.Default().Timing,
	}}
	for _, uid := range released {
		lease.Released = append(lease.Released, core.ReleasedPod{UID: uid})
	}
	return lease
}

// ownedPod is a ready pod of a ReplicaSet, at resourceVersion 30.
func ownedPod(name string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, UID: types.UID(name + "-uid"), ResourceVersion: "30",
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// podWithClaim is an ownedPod with a claim of its own name.
func podWithClaim(name string) corev1.Pod {
	pod := ownedPod(name)
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	return pod
}

// The requests of a first look, each with the conditions that it must carry.
var (
	freshReads = []call{{route: getNode}, {route: listPods, fields: "spec.nodeName=a"}, {route: listNamespaces}, {route: getLease}}

	taintCall     = call{route: patchTaints, version: "10"}
	conditionCall = call{route: patchCondition, version: "11"}
	revokeCall    = call{route: putLease, uid: "lease-uid", version: "20"}
	markWebCall   = call{route: patchPodStatus("web"), uid: "web-uid"}
	deleteWebCall = call{route: deletePodNamed("web"), uid: "web-uid", forced: true}
)

// midRelease is a node that needs every step of a release in one look. It has lost its
// marks, its Lease lists web, and late has been bound to it since.
func midRelease(t *testing.T) (*recordingAPI, core.Lease) {
	t.Helper()
	lease := leaseIn(core.Revoked, "web-uid")
	return newRecordingAPI(t, lease, ownedPod("web"), ownedPod("late")), lease
}

func expectOutcome(t *testing.T, err error, want kube.Outcome) {
	t.Helper()
	if got := kube.Classify(err); got != want {
		t.Errorf("the look ended as %v (%v), want %v", got, err, want)
	}
}

// This is rule 14. A second look must ask again for all that the first one read.
func TestEveryLookReadsTheNodeThenItsPodsThenTheLeaseAfresh(t *testing.T) {
	api, lease := midRelease(t)
	r := api.replica()
	for range 2 {
		calls, err := api.look(r, lease)
		expectOutcome(t, err, kube.OK)
		expectCalls(t, calls, slices.Concat(freshReads, writes(calls))...)
	}
}

func TestAFailedReadEndsTheLook(t *testing.T) {
	for i, read := range freshReads {
		t.Run(read.path, func(t *testing.T) {
			api, lease := midRelease(t)
			api.failing[read.route] = http.StatusInternalServerError
			calls, err := api.look(api.replica(), lease)
			expectOutcome(t, err, kube.Failed)
			expectCalls(t, calls, freshReads[:i+1]...)
		})
	}
}

func TestNothingIsDoneAboutANodeThatIsGone(t *testing.T) {
	api, lease := midRelease(t)
	api.failing[getNode] = http.StatusNotFound
	calls, err := api.look(api.replica(), lease)
	if !errors.Is(err, errNoNode) {
		t.Errorf("the look ended with %v", err)
	}
	expectCalls(t, calls, freshReads[0])
}

// This is rule 10: the look that revokes deletes nothing, even though its write succeeds.
func TestAPodIsDeletedOnlyAfterALeaseThatListsItHasBeenRead(t *testing.T) {
	watched := leaseIn(core.Fenced)
	api := newRecordingAPI(t, watched, ownedPod("web"))
	// The watch lags behind an edit that left the record alone. The write must go by the read.
	watched.Version = "19"
	r := api.replica()
	calls, err := api.look(r, watched)
	expectOutcome(t, err, kube.OK)
	expectCalls(t, writes(calls), taintCall, conditionCall, revokeCall)
	if !marks.Read(&api.node).Tainted {
		t.Errorf("the Node's taints are %v", api.node.Spec.Taints)
	}

	calls, err = api.look(r, api.stored())
	expectOutcome(t, err, kube.OK)
	expectCalls(t, writes(calls), call{route: patchCondition, version: "12"}, markWebCall, deleteWebCall)
}

// In every case late must stay, because the Lease that was read does not list it.
func TestTheOrderAndConditionsOfWrites(t *testing.T) {
	all := []call{taintCall, conditionCall, revokeCall, markWebCall, deleteWebCall}
	unmarked := []call{taintCall, {route: patchCondition, version: "10"}, revokeCall, markWebCall, deleteWebCall}
	for name, c := range map[string]struct {
		failing route
		status  int
		want    []call
		outcome kube.Outcome
	}{
		"all succeed":                                  {want: all},
		"a conflict on the taint stops the look":       {patchTaints, http.StatusConflict, all[:1], kube.Conflict},
		"a conflict on the condition stops the look":   {patchCondition, http.StatusConflict, all[:2], kube.Conflict},
		"a refused taint stops no release":             {patchTaints, http.StatusForbidden, unmarked, kube.Refused},
		"a failed taint stops no release":              {patchTaints, http.StatusInternalServerError, unmarked, kube.Failed},
		"a refused condition stops no release":         {patchCondition, http.StatusForbidden, all, kube.Refused},
		"a conflict on the Lease stops no listed pod":  {putLease, http.StatusConflict, all, kube.Conflict},
		"a pod that cannot be marked is still deleted": {markWebCall.route, http.StatusForbidden, all, kube.OK},
		"a successor of the same name is left alone":   {deleteWebCall.route, http.StatusConflict, all, kube.OK},
		"a pod that is gone counts as deleted":         {deleteWebCall.route, http.StatusNotFound, all, kube.OK},
		"a refused deletion is reported":               {deleteWebCall.route, http.StatusForbidden, all, kube.Refused},
	} {
		t.Run(name, func(t *testing.T) {
			api, lease := midRelease(t)
			api.failing[c.failing] = c.status
			calls, err := api.look(api.replica(), lease)
			expectOutcome(t, err, c.outcome)
			expectCalls(t, writes(calls), c.want...)
		})
	}
}

func TestTheWatchAloneReleasesNothing(t *testing.T) {
	for name, change := range map[string]func(*recordingAPI){
		"the node has armed again": func(api *recordingAPI) {
			armed := leaseIn(core.Armed)
			armed.Revision++
			api.lease = codec.EncodeLease(armed, time.Now())
		},
		"the Lease is gone":       func(api *recordingAPI) { api.failing[getLease] = http.StatusNotFound },
		"the Lease is unreadable": func(api *recordingAPI) { api.lease.Annotations[codec.RecordAnnotation] = "{" },
	} {
		for _, watched := range []core.Lease{leaseIn(core.Fenced), leaseIn(core.Revoked, "web-uid")} {
			t.Run(name+" after "+string(watched.State), func(t *testing.T) {
				api := newRecordingAPI(t, watched, ownedPod("web"))
				change(api)
				calls, err := api.look(api.replica(), watched)
				expectOutcome(t, err, kube.OK)
				expectCalls(t, calls, freshReads...)
			})
		}
	}
}

// This is rule 15.
func TestNothingIsReleasedFromAnotherBootOrNode(t *testing.T) {
	for name, change := range map[string]func(*corev1.Node){
		"boot": func(node *corev1.Node) { node.Status.NodeInfo.BootID = "next" },
		"Node": func(node *corev1.Node) { node.UID = "next" },
	} {
		t.Run(name, func(t *testing.T) {
			api, lease := midRelease(t)
			change(&api.node)
			calls, err := api.look(api.replica(), lease)
			expectOutcome(t, err, kube.OK)
			expectCalls(t, writes(calls), taintCall, conditionCall)
		})
	}
}

func TestASuccessorOfAListedPodIsNotDeleted(t *testing.T) {
	lease := leaseIn(core.Revoked, "earlier-web-uid")
	api := newRecordingAPI(t, lease, ownedPod("web"))
	calls, err := api.look(api.replica(), lease)
	expectOutcome(t, err, kube.OK)
	expectCalls(t, writes(calls), taintCall, conditionCall, revokeCall)
}

// Its kubelet may be back, and may have reported it ready since it was read.
func TestAPodThatStaysIsMarkedNotReadyOnlyAsItWasRead(t *testing.T) {
	bare := ownedPod("bare")
	bare.OwnerReferences = nil
	lease := leaseIn(core.Revoked)
	api := newRecordingAPI(t, lease, bare)
	calls, err := api.look(api.replica(), lease)
	expectOutcome(t, err, kube.OK)
	expectCalls(t, writes(calls), taintCall, conditionCall, call{route: patchPodStatus("bare"), uid: "bare-uid", version: "30"})
}

// This is the end of rule 12.
func TestASpentPodIsDeletedByUIDAndByForceOnlyIfFenceable(t *testing.T) {
	for _, fenceable := range []bool{false, true} {
		lease := leaseIn(core.Armed)
		lease.Spent = []core.PodUID{"db-uid"}
		if fenceable {
			lease.Fenceable = lease.Spent
		}
		api := newRecordingAPI(t, lease, podWithClaim("db"), ownedPod("web"))
		calls, err := api.look(api.replica(), lease)
		expectOutcome(t, err, kube.OK)
		expectCalls(t, writes(calls), taintCall, conditionCall,
			call{route: patchPodStatus("db"), uid: "db-uid"}, call{route: deletePodNamed("db"), uid: "db-uid", forced: fenceable})
	}
}

// The out-of-service taint detaches by force, so it needs proof that no pod on the node
// wants the volume. The release itself needs no such proof.
func TestVolumesThatCannotBeReadCostOnlyTheOutOfServiceTaint(t *testing.T) {
	const volume = "kubernetes.io/csi/disk^gone"
	claim, pv := call{route: getClaim("stays")}, call{route: getVolume("stays")}
	for name, c := range map[string]struct {
		failing      route
		lookups      []call
		outOfService bool
	}{
		"all are read":     {lookups: []call{claim, pv}, outOfService: true},
		"the claim fails":  {failing: claim.route, lookups: []call{claim}},
		"the volume fails": {failing: pv.route, lookups: []call{claim, pv}},
	} {
		t.Run(name, func(t *testing.T) {
			lease := leaseIn(core.Revoked, "web-uid")
			lease.Released = append(lease.Released, core.ReleasedPod{UID: "gone-uid", Volumes: []core.VolumeName{volume}, Deleted: true})
			lease.Spared = []core.PodUID{"stays-uid"}
			api := newRecordingAPI(t, lease, ownedPod("web"), podWithClaim("stays"))
			api.node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: volume}}
			api.failing[c.failing] = http.StatusInternalServerError
			calls, err := api.look(api.replica(), lease)
			expectOutcome(t, err, kube.OK)
			expectCalls(t, calls, slices.Concat(freshReads, c.lookups, []call{taintCall, conditionCall, markWebCall, deleteWebCall})...)
			if got := marks.Read(&api.node); got.OutOfService != c.outOfService {
				t.Errorf("the Node's marks are %+v", got)
			}
		})
	}
}
