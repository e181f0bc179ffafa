package controller

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
)

func expectPending(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, errPending) {
		t.Errorf("the look ended with %v, want a pending write", err)
	}
}

// await waits for what a write does after its look has ended.
func (a *recordingAPI) await(what string, done func() bool) {
	a.t.Helper()
	for end := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		a.mu.Lock()
		ok := done()
		a.mu.Unlock()
		if ok {
			return
		}
		if time.Now().After(end) {
			a.t.Fatalf("still waiting for %s", what)
		}
	}
}

func TestASlowWriteDelaysNoOtherAndIsNotRepeated(t *testing.T) {
	all := []call{taintCall, conditionCall, revokeCall, markWebCall, deleteWebCall}
	for name, c := range map[string]struct {
		slow call
		want []call
	}{
		"taint":     {taintCall, []call{taintCall, revokeCall, markWebCall, deleteWebCall}},
		"condition": {conditionCall, all},
		"Lease":     {revokeCall, all},
		"deletion":  {deleteWebCall, all},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, lease := midRelease(t)
			api.hold(c.slow.route)
			r := api.replica()
			calls, err := api.look(r, lease)
			expectPending(t, err)
			expectCalls(t, writes(calls), c.want...)

			calls, err = api.look(r, lease)
			expectPending(t, err)
			if slices.ContainsFunc(calls, func(again call) bool { return again.route == c.slow.route }) {
				t.Errorf("the next look repeated it: %+v", calls)
			}
		})
	}
}

func TestTheConditionFollowsATaintThatIsAnsweredLate(t *testing.T) {
	for status, version := range map[int]string{0: "11", http.StatusForbidden: "10"} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			api, lease := midRelease(t)
			api.failing[patchTaints] = status
			answer := api.hold(patchTaints)
			_, err := api.look(api.replica(), lease)
			expectPending(t, err)
			answer()
			api.await("the condition", func() bool { return slices.Contains(api.calls, call{route: patchCondition, version: version}) })
		})
	}
}

func TestASlowConditionDoesNotDelayTheNextTaint(t *testing.T) {
	t.Parallel()
	api, lease := midRelease(t)
	api.hold(patchCondition)
	r := api.replica()
	_, err := api.look(r, lease)
	expectPending(t, err)
	api.await("the taint", func() bool {
		tainted := marks.Read(&api.node).Tainted
		api.node.Spec.Taints = nil
		return tainted
	})
	calls, _ := api.look(r, lease)
	expectCalls(t, writes(calls)[:1], call{route: patchTaints, version: "11"})
}

func TestSlowPodsDelayNoOtherWithinTheBound(t *testing.T) {
	for pods, want := range map[int]int{3 * maxRequests: 3 * maxRequests, maxSlots + 5: maxSlots} {
		t.Run(fmt.Sprint(pods), func(t *testing.T) {
			t.Parallel()
			var bound []corev1.Pod
			var uids []core.PodUID
			for i := range pods {
				pod := ownedPod(fmt.Sprint("web-", i))
				bound, uids = append(bound, pod), append(uids, core.PodUID(pod.UID))
			}
			lease := leaseIn(core.Revoked, uids...)
			api := newRecordingAPI(t, lease, bound...)
			for _, pod := range bound {
				api.hold(deletePodNamed(pod.Name))
			}
			r := api.replica()
			calls, err := api.look(r, lease)
			expectPending(t, err)
			if begun := len(r.slots.writer("a", nil).busy); begun != want {
				t.Errorf("%d writes are in flight, want %d", begun, want)
			}
			api.await("every deletion", func() bool {
				return len(slices.DeleteFunc(slices.Concat(calls, api.calls), func(c call) bool { return c.method != http.MethodDelete })) == want
			})
		})
	}
}

func TestOnlyAPodWithAFinalizerWaitsForItsMark(t *testing.T) {
	t.Parallel()
	job := ownedPod("job")
	job.Finalizers = []string{"batch.kubernetes.io/job-tracking"}
	lease := leaseIn(core.Revoked, "web-uid", "job-uid")
	api := newRecordingAPI(t, lease, ownedPod("web"), job)
	api.hold(patchPodStatus("web"))
	answer := api.hold(patchPodStatus("job"))
	calls, err := api.look(api.replica(), lease)
	expectPending(t, err)
	deleted := func(name string) bool {
		return slices.ContainsFunc(slices.Concat(calls, api.calls), func(c call) bool { return c.route == deletePodNamed(name) })
	}
	api.await("web to be deleted, and job not", func() bool { return deleted("web") && !deleted("job") })
	answer()
	api.await("job to be deleted", func() bool { return deleted("job") })
}

func TestAPodWithAFinalizerIsNeverDeletedUnmarked(t *testing.T) {
	job := ownedPod("job")
	job.Finalizers = []string{"batch.kubernetes.io/job-tracking"}
	lease := leaseIn(core.Revoked, "job-uid")
	api := newRecordingAPI(t, lease, job)
	api.failing[patchPodStatus("job")] = http.StatusForbidden
	r := api.replica()
	calls, err := api.look(r, lease)
	expectOutcome(t, err, kube.Refused)
	expectCalls(t, writes(calls), taintCall, conditionCall, call{route: patchPodStatus("job"), uid: "job-uid"})

	// Another replica's mark is as good.
	api.pods[0].Status = corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{fencedCondition(corev1.DisruptionTarget, corev1.ConditionTrue)}}
	calls, err = api.look(r, lease)
	expectOutcome(t, err, kube.OK)
	expectCalls(t, writes(calls), call{route: deletePodNamed("job"), uid: "job-uid", forced: true})
}
