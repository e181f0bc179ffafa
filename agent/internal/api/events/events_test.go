package events

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

// The first request meets a dead webhook. After the retry the API answers nothing, so the
// Events that have queued meanwhile arrive only if none waits for another.
func TestEventsOutlastADeadWebhookAndDoNotQueueBehindASlowOne(t *testing.T) {
	const events = 4
	var requests atomic.Int32
	all := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch requests.Add(1) {
		case 1:
			status := apierrors.NewInternalError(errors.New(`failed calling webhook "policy": connection refused`)).Status()
			status.Kind, status.APIVersion = "Status", "v1"
			w.WriteHeader(http.StatusInternalServerError)
			_ = json.NewEncoder(w).Encode(status)
		case 2:
			_, _ = w.Write([]byte("{}"))
		case events + 1:
			close(all)
		default:
			<-t.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	r := NewRecorder(client, "test", slog.New(slog.DiscardHandler))
	for range events {
		r.Record(Event{Node: "a", Reason: "Fenced"})
	}
	go r.Run(t.Context())
	select {
	case <-all:
	case <-time.After(20 * time.Second):
		t.Errorf("the API got %d requests, want %d", requests.Load(), events+1)
	}
}
