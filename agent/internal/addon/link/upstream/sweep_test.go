package upstream

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func TestASweepRemovesOnlyWhatIsSurelyElsewhere(t *testing.T) {
	const (
		typed  = `"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload`
		owned  = `"metadata": {"namespace": "ns", "name": "w", "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j"}]}`
		inWest = `{` + typed + `", ` + owned + `, "status": {"clusterName": "west"}}`
	)
	for name, c := range map[string]struct {
		west    types.UID
		dryRun  bool
		deletes int32
	}{
		"another cluster":         {west: "other", deletes: 2},
		"a dry run":               {west: "other", dryRun: true},
		"the same cluster":        {west: "own"},
		"a link not yet answered": {},
	} {
		var deletes atomic.Int32
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch {
			case r.Method == http.MethodDelete:
				deletes.Add(1)
			case path.Base(r.URL.Path) == "workloads":
				_, _ = io.WriteString(w, `{`+typed+`List", "items": [`+inWest+`]}`)
			default:
				_, _ = io.WriteString(w, inWest)
			}
		}))
		t.Cleanup(api.Close)
		s := newServer(t, "{multiKueue: {}}")
		var err error
		s.client, err = kube.New(kube.Options{Config: &rest.Config{Host: api.URL}})
		must(t, err)
		s.manager = newManager(s)
		s.dryRun, s.workers = c.dryRun, map[string]*downstream{}
		for link, cluster := range map[string]types.UID{"east": "own", "west": c.west} {
			s.workers[link] = &downstream{server: s, name: link}
			s.workers[link].state.Store(&state{cluster: cluster})
		}
		if err := s.workers["east"].removeStale(t.Context(), s.client); err != nil || deletes.Load() != c.deletes {
			t.Errorf("%s: made %d deletions, and returned %v", name, deletes.Load(), err)
		}
	}
}
