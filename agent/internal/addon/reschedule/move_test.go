package reschedule

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func notFound(kind string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404,"details":{"kind":%q}}`, kind)
}

func oldPod(grace int, phase string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"n","name":"p","uid":"1"},
		"spec":{"terminationGracePeriodSeconds":%d},"status":{"phase":%q}}`, grace, phase)
}

// resubmitOnce takes one step for a record that owes a pod, and returns the bodies of its requests.
func resubmitOnce(t *testing.T, answers map[string]string) map[string]string {
	t.Helper()
	stored := fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"record","resourceVersion":"1"},"data":{%q:%q}}`,
		recordKey, `{"version":1,"resubmit":{"old":"1","pod":{"metadata":{"namespace":"n","name":"p"}}}}`)
	answers["GET record"], answers["PUT record"] = stored, stored
	var mu sync.Mutex
	sent := map[string]string{}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		request := r.Method + " " + path.Base(r.URL.Path)
		body, _ := io.ReadAll(r.Body)
		sent[request] = string(body)
		w.Header().Set("Content-Type", "application/json")
		if strings.Contains(answers[request], `"code":404`) {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, answers[request])
	}))
	client, err := kube.New(kube.Options{Config: &rest.Config{Host: api.URL}})
	if err != nil {
		t.Fatal(err)
	}
	r := &rescheduler{log: slog.New(slog.DiscardHandler), client: client, store: store{client.ConfigMaps("own")}, metrics: newMetrics(prometheus.NewRegistry())}
	t.Log("the step returned", r.resubmit(t.Context(), "record"))
	api.Close()
	return sent
}

func TestAPodStaysOwedUntilItExistsOrIsNotNeeded(t *testing.T) {
	for name, c := range map[string]struct {
		old, created     string
		evicted, settled bool
	}{
		"it still runs":          {old: oldPod(30, "Running"), evicted: true},
		"it has succeeded":       {old: oldPod(30, "Succeeded"), settled: true},
		"it is created":          {old: notFound("pods"), created: oldPod(30, "Pending"), settled: true},
		"its namespace is gone":  {old: notFound("pods"), created: notFound("namespaces"), settled: true},
		"a webhook misses a key": {old: notFound("pods"), created: notFound("secrets")},
	} {
		sent := resubmitOnce(t, map[string]string{"GET p": c.old, "POST pods": c.created})
		if evicted, settled := sent["POST eviction"] != "", sent["PUT record"] != ""; evicted != c.evicted || settled != c.settled {
			t.Errorf("%s: evicted is %t, and settled %t", name, evicted, settled)
		}
	}
}

func TestAnEvictionAlwaysWaitsForTheKubelet(t *testing.T) {
	for grace, lengthened := range map[int]bool{0: true, 30: false} {
		body := resubmitOnce(t, map[string]string{"GET p": oldPod(grace, "Running")})["POST eviction"]
		if body == "" || strings.Contains(body, `"gracePeriodSeconds":1`) != lengthened {
			t.Errorf("a pod with a grace of %d s is evicted with %q", grace, body)
		}
	}
}
