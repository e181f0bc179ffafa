package link

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func TestAJobsPodsAreMarkedBeforeItIsRemovedEvenIfThatFails(t *testing.T) {
	requests := make(chan string, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short one fails the comparison.
		requests <- r.Method + " " + r.URL.Path + " " + string(body)
		if r.Method == http.MethodPatch {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	r := inController{addon.Host{Client: client, Events: events.NewRecorder(client, "test", log), Log: log}}
	name := metav1.ObjectMeta{Namespace: "ns", Name: "a", UID: "uid"}
	if err := r.removeCopy(t.Context(), &kueue.Workload{ObjectMeta: name}, []*corev1.Pod{{ObjectMeta: name}}, "why"); err != nil || len(requests) != 2 {
		t.Fatalf("it made %d requests, and returned %v", len(requests), err)
	}
	mark, removal := <-requests, <-requests
	if !strings.HasPrefix(mark, "PATCH /api/v1/namespaces/ns/pods/a/status") || !strings.Contains(mark, "DisruptionTarget") || !strings.HasPrefix(removal, "DELETE") {
		t.Errorf("it sent %q, and then %q", mark, removal)
	}
}
