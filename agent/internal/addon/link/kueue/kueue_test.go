package kueue

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func workload(t *testing.T) *Workload {
	t.Helper()
	w := new(Workload)
	if err := json.Unmarshal([]byte(`{
	  "metadata": {"namespace": "ns", "name": "job-a", "uid": "w",
	    "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "j", "controller": true}]},
	  "status": {"clusterName": "east", "conditions": [{"type": "Finished", "status": "True", "reason": "Failed"}],
	    "schedulingStats": {"evictions": [{"reason": "Preempted", "count": 2}, {"reason": "AdmissionCheck", "count": 1}]}}}`), w); err != nil {
		t.Fatal(err)
	}
	return w
}

func serve(t *testing.T, handler http.HandlerFunc) *kube.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAWorkloadIsRead(t *testing.T) {
	w := workload(t)
	if got := Assignment(w); got != (protocol.Assignment{Cluster: "east", UID: "w", Evictions: 3}) || !w.Status.Finished() || !w.Status.Failed() {
		t.Errorf("got %+v from %+v", got, w.Status)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns"}}
	if key := KeyOf(pod); key != "" {
		t.Errorf("a pod that names no workload has the key %s", key)
	}
	pod.Annotations = map[string]string{"kueue.x-k8s.io/workload": w.Name}
	if key := KeyOf(pod); key != protocol.KeyOf("ns", w.Name) || key == protocol.KeyOf("other", w.Name) {
		t.Errorf("its pod has the key %s", key)
	}
}

func TestRemoveDeletesTheJobFirstAndOnlyThatOne(t *testing.T) {
	both := []string{"DELETE /apis/batch/v1/namespaces/ns/jobs/a j Background", "DELETE /apis/kueue.x-k8s.io/v1beta2/namespaces/ns/workloads/job-a w Background"}
	for code, want := range map[int][]string{http.StatusNotFound: both, http.StatusConflict: both, http.StatusForbidden: both[:1]} {
		requests := make(chan string, 8)
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			var options struct {
				Preconditions     struct{ UID string }
				PropagationPolicy string
			}
			if err := json.NewDecoder(r.Body).Decode(&options); err != nil {
				t.Error(err)
			}
			requests <- fmt.Sprint(r.Method, " ", r.URL.Path, " ", options.Preconditions.UID, " ", options.PropagationPolicy)
			w.WriteHeader(code)
		})
		err := Remove(t.Context(), client, workload(t))
		var got []string
		for len(requests) > 0 {
			got = append(got, <-requests)
		}
		if !slices.Equal(got, want) || (err != nil) != (code == http.StatusForbidden) {
			t.Errorf("answered with %d, it sent %q and returned %v", code, got, err)
		}
	}
}

func TestJobDeadline(t *testing.T) {
	const started = `"status": {"startTime": "2026-01-01T00:00:00Z"}`
	for job, want := range map[string]time.Time{
		`"spec": {"activeDeadlineSeconds": 90}, ` + started: time.Date(2026, 1, 1, 0, 1, 30, 0, time.UTC),
		`"spec": {"activeDeadlineSeconds": 90}`:             {},
		started:                                             {},
	} {
		client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"apiVersion": "batch/v1", "kind": "Job", %s}`, job)
		})
		if got, err := JobDeadline(t.Context(), client, workload(t)); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", job, got, err)
		}
	}
}
