package upstream

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/clock"
)

// partitioned has a partition that is up, one that was, and one that never was.
func partitioned(t *testing.T) *server {
	t.Helper()
	s := newServer(t, "{term: 1h, margin: 1m, partitions: [{name: up, kubeconfig: /a}, {name: lost, kubeconfig: /b}, {name: new, kubeconfig: /c}]}")
	s.partitions[0].state.Store(&state{committed: clock.Now()})
	s.partitions[1].state.Store(&state{committed: clock.Now().Add(-time.Hour)})
	return s
}

func ask(t *testing.T, body string) (kept, refused []string, problem string) {
	t.Helper()
	response := httptest.NewRecorder()
	partitioned(t).filter(response, httptest.NewRequest(http.MethodPost, "/filter", strings.NewReader(body)))
	var result struct {
		Nodes                      corev1.NodeList
		FailedAndUnresolvableNodes map[string]string
		Error                      string
	}
	must(t, json.Unmarshal(response.Body.Bytes(), &result))
	for _, node := range result.Nodes.Items {
		kept = append(kept, node.Name)
	}
	return kept, slices.Sorted(maps.Keys(result.FailedAndUnresolvableNodes)), result.Error
}

func TestFilterKeepsAllButPartitionsWithNoWriteInTheTerm(t *testing.T) {
	kept, refused, problem := ask(t, `{"Pod": {}, "Nodes": {"items": [
	  {"metadata": {"name": "a", "labels": {"picket.dev/partition": "up"}}},
	  {"metadata": {"name": "b", "labels": {"picket.dev/partition": "lost"}}},
	  {"metadata": {"name": "c", "labels": {"picket.dev/partition": "new"}}},
	  {"metadata": {"name": "d"}}]}}`)
	if !slices.Equal(kept, []string{"a", "d"}) || !slices.Equal(refused, []string{"b", "c"}) || problem != "" {
		t.Errorf("kept %v, refused %v, and said %q", kept, refused, problem)
	}
}

func TestFilterNamesWhatIsWrongWithARequest(t *testing.T) {
	for body, want := range map[string]string{"{": "cannot read", `{"NodeNames": ["a"]}`: "nodeCacheCapable", `{"Nodes": {"items": [1]}}`: "a Node"} {
		if kept, _, problem := ask(t, body); len(kept) > 0 || !strings.Contains(problem, want) {
			t.Errorf("%s: kept %v, and said %q", body, kept, problem)
		}
	}
}

func TestFilterReadsFewRequestsAtOnce(t *testing.T) {
	s := partitioned(t)
	synctest.Test(t, func(t *testing.T) {
		call := func(body io.Reader) int {
			response := httptest.NewRecorder()
			s.filter(response, httptest.NewRequest(http.MethodPost, "/filter", body))
			return response.Code
		}
		s.filters = make(chan struct{}, maxFilters)
		slow, sender := io.Pipe()
		for range maxFilters {
			go call(slow)
		}
		synctest.Wait()
		body := strings.NewReader("{}")
		if code := call(body); code != http.StatusTooManyRequests || body.Len() == 0 {
			t.Errorf("one more got %d, with %d bytes unread", code, body.Len())
		}
		must(t, sender.Close())
		if code := call(body); code != http.StatusOK {
			t.Errorf("a later one got %d", code)
		}
	})
}

func TestStatusNamesTheLinksThatAreDownUntilItIsStale(t *testing.T) {
	s := partitioned(t)
	if s.ready() == nil {
		t.Error("ready before every partition was tried")
	}
	text, err := json.Marshal(s.status())
	must(t, err)
	status, err := decodeStatus(string(text), time.Now())
	must(t, err)
	var page strings.Builder
	must(t, status.Print(&page))
	if status.Up || !strings.HasPrefix(page.String(), "No write to lost") || !strings.Contains(page.String(), "not been tried") {
		t.Errorf("got %+v:\n%s", status, &page)
	}
	if _, err := decodeStatus(string(text), time.Now().Add(62*time.Minute)); err == nil {
		t.Error("an old status was taken for the present one")
	}
}
