package controller

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
)

const namedFinalizer = "shop/db-0 (example.com/backup). A StatefulSet cannot replace"

// withFinalizer serves a revoked node whose one pod has just been deleted, and collects the replica's log.
func withFinalizer(t *testing.T) (*recordingAPI, *replica, *strings.Builder) {
	t.Helper()
	pod := ownedPod("db-0")
	pod.Finalizers, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = []string{"example.com/backup"}, new(metav1.Now()), new(int64)
	pod.Status.Conditions = []corev1.PodCondition{fencedCondition(corev1.DisruptionTarget, corev1.ConditionTrue)}
	api := newRecordingAPI(t, leaseIn(core.Revoked, "db-0-uid"), pod)
	r, log := api.replica(), new(strings.Builder)
	r.log = slog.New(slog.NewTextHandler(log, nil))
	return api, r, log
}

func TestAFinalizerIsToldOnceItHasLasted(t *testing.T) {
	api, r, log := withFinalizer(t)
	// The last age is what a replica with a slow clock would see.
	for _, step := range []struct {
		age  time.Duration
		told int
	}{{0, 0}, {time.Minute, 1}, {time.Minute, 1}, {0, 1}} {
		api.pods[0].DeletionTimestamp.Time = time.Now().Add(-step.age)
		_, err := api.look(r, api.stored())
		expectOutcome(t, err, kube.OK)
		message := marks.Condition(&api.node, marks.Partitioned).Message
		if strings.Count(message, namedFinalizer) != step.told || strings.Count(log.String(), "FinalizerWaits") != step.told {
			t.Fatalf("after %v the message is %q, and the log:\n%s", step.age, message, log)
		}
	}
	api.pods = nil
	_, err := api.look(r, api.stored())
	expectOutcome(t, err, kube.OK)
	if message := marks.Condition(&api.node, marks.Partitioned).Message; !strings.HasSuffix(message, "its pods are released") {
		t.Errorf("once the pod is gone the message is %q", message)
	}
}

func TestAFinalizerIsToldAtTheReadmissionAndOnlyIfTheTaintIsGone(t *testing.T) {
	api, r, log := withFinalizer(t)
	_, err := api.look(r, api.stored())
	expectOutcome(t, err, kube.OK)
	readmit := func() corev1.NodeCondition {
		d, err := r.gather(t.Context(), r.client, core.Case{Node: "a"})
		expectOutcome(t, err, kube.OK)
		d.Lease = new(leaseIn(core.Armed))
		_, err = r.mark(t.Context(), r.slots.writer("a", func(error) {}), d, core.Plan{})
		expectOutcome(t, err, kube.OK)
		return marks.Condition(&api.node, marks.Partitioned)
	}
	api.failing[patchTaints] = http.StatusForbidden
	if got := readmit(); got.Status != corev1.ConditionTrue {
		t.Errorf("the node is still tainted, and its condition is %+v", got)
	}
	delete(api.failing, patchTaints)
	if got := readmit(); got.Status != corev1.ConditionFalse || !strings.Contains(got.Message, namedFinalizer) || strings.Count(log.String(), "FinalizerWaits") != 1 {
		t.Errorf("the condition is %+v, and the log:\n%s", got, log)
	}
}
