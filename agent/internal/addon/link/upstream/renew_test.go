package upstream

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/addon/link/kueue"
	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newServer(t *testing.T, settings string) *server {
	t.Helper()
	c, err := config.Parse([]byte("link: " + settings))
	must(t, err)
	s := &server{namespace: "picket-system", config: c.Link, log: slog.New(slog.DiscardHandler), filters: make(chan struct{}, maxFilters)}
	s.metrics = newMetrics(s)
	for _, p := range c.Link.Partitions {
		s.partitions = append(s.partitions, &downstream{server: s, name: p.Name, kind: KindPartition, nodes: p.Nodes})
	}
	return s
}

// script answers for a worker's Lease and a manager's Workloads, and notes the requests.
type script struct {
	mu       sync.Mutex
	requests []string
	lease    coordinationv1.Lease
	// workload is the JSON of the only one. If it is empty, the manager's API is down.
	workload string
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := r.Method + " " + path.Base(r.URL.Path)
	s.requests = append(s.requests, strings.TrimSuffix(request+"?"+r.URL.RawQuery, "?"))
	w.Header().Set("Content-Type", "application/json")
	switch {
	case request == "GET workloads" && s.workload == "":
		w.WriteHeader(http.StatusServiceUnavailable)
	case request == "GET workloads":
		_, _ = fmt.Fprintf(w, `{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadList", "items": [%s]}`, s.workload)
	case r.Method == http.MethodPut:
		scheme := runtime.NewScheme()
		_ = coordinationv1.AddToScheme(scheme)
		body, _ := io.ReadAll(r.Body)
		var next coordinationv1.Lease
		if err := runtime.DecodeInto(serializer.NewCodecFactory(scheme).UniversalDeserializer(), body, &next); err != nil || next.ResourceVersion != s.lease.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		s.lease.Annotations, s.lease.ResourceVersion = next.Annotations, next.ResourceVersion+"0"
		fallthrough
	default:
		_ = json.NewEncoder(w).Encode(s.lease)
	}
}

// renew makes one attempt, and returns its requests and what the Lease then holds.
func (s *script) renew(t *testing.T, d *downstream) (string, protocol.Record, error) {
	_, err := d.renew(t.Context())
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := strings.Join(s.requests, ", ")
	s.requests = nil
	record, _ := protocol.Decode(s.lease.Annotations)
	return requests, record, err
}

func (s *script) setWorkload(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workload = text
}

func assignedTo(cluster string) string {
	return fmt.Sprintf(`{"metadata": {"namespace": "ns", "name": "w", "uid": "1"}, "status": {"clusterName": %q}}`, cluster)
}

// newWorker returns the link to the worker east, whose Lease has that annotation.
func newWorker(t *testing.T, annotation string) (*downstream, *script) {
	t.Helper()
	api := &script{workload: assignedTo("east"), lease: coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: protocol.WorkerLease, ResourceVersion: "1", Annotations: map[string]string{protocol.Annotation: annotation}},
	}}
	listener := httptest.NewServer(api)
	t.Cleanup(listener.Close)
	s, options := newServer(t, "{multiKueue: {}}"), kube.Options{Config: &rest.Config{Host: listener.URL}}
	var err error
	s.client, err = kube.New(options)
	must(t, err)
	s.manager = newManager(s)
	return &downstream{server: s, name: "east", kind: KindWorker, credentials: func(context.Context) ([]byte, kube.Options, error) { return nil, options, nil }}, api
}

// confirming returns the fifth renewal of an earlier process, which confirms the workload.
func confirming(t *testing.T, upstream string) string {
	t.Helper()
	var w kueue.Workload
	must(t, json.Unmarshal([]byte(assignedTo("east")), &w))
	timing, assignments := protocol.Timing{Term: time.Minute, Margin: time.Second}, map[protocol.Key]protocol.Assignment{protocol.KeyOf("ns", "w"): kueue.Assignment(&w)}
	snapshot := protocol.Snapshot{}.Next(1, 1, assignments, timing).Next(1<<50, 1<<50, assignments, timing)
	confirmed, _ := snapshot.Confirm("east", protocol.Record{}, timing)
	return protocol.Record{Upstream: upstream, Serial: 5, Timing: timing, Confirmed: confirmed}.Encode()
}

func TestRule1EveryRenewalFollowsAnUncachedReading(t *testing.T) {
	d, api := newWorker(t, confirming(t, "multikueue"))
	for _, step := range []struct {
		workload, requests string
		serial             uint64
		confirmed          int
	}{
		{assignedTo("east"), "GET picket-link, GET workloads, PUT picket-link", 6, 1},
		{assignedTo("east"), "GET workloads, PUT picket-link", 7, 1},
		{"", "GET workloads", 7, 1},
		{assignedTo("west"), "GET picket-link, GET workloads, PUT picket-link", 8, 0},
	} {
		api.setWorkload(step.workload)
		requests, record, err := api.renew(t, d)
		if requests != step.requests || record.Serial != step.serial || len(record.Confirmed) != step.confirmed || (err != nil) != (step.workload == "") {
			t.Fatalf("sent %s, left %+v, and returned %v; want %+v", requests, record, err, step)
		}
	}
}

func TestAReplicaNeverOverwritesARenewalThatItHasNotSeen(t *testing.T) {
	d, api := newWorker(t, confirming(t, "multikueue"))
	other := &downstream{server: d.server, name: d.name, kind: d.kind, credentials: d.credentials}
	for i, turn := range []struct {
		by     *downstream
		serial uint64
		want   kube.Outcome
	}{{d, 6, kube.OK}, {other, 7, kube.OK}, {d, 7, kube.Conflict}, {d, 8, kube.OK}} {
		if _, record, err := api.renew(t, turn.by); kube.Classify(err) != turn.want || record.Serial != turn.serial {
			t.Fatalf("turn %d left %+v, and returned %v", i, record, err)
		}
	}
}

func TestOnlyASpoiltRecordIsReplaced(t *testing.T) {
	for annotation, want := range map[string]string{confirming(t, "another"): `belongs to the upstream "another"`, `{"version": 2}`: "newer"} {
		d, api := newWorker(t, annotation)
		if requests, _, err := api.renew(t, d); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(requests, "PUT") {
			t.Errorf("%s: sent %s, and returned %v", annotation, requests, err)
		}
	}
	d, api := newWorker(t, "spoilt")
	if _, record, err := api.renew(t, d); err != nil || record.Serial != 1 || len(record.Confirmed) != 0 {
		t.Errorf("left %+v, and returned %v", record, err)
	}
}
