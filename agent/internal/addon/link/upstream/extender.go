package upstream

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/picket-dev/picket/agent/internal/clock"
)

// Anyone who reaches the port may call, and must not use up the memory of the process that renews.
const (
	// maxFilterBytes holds some thousands of Nodes.
	maxFilterBytes = 64 << 20
	// maxFilters is how many requests are read at once. A scheduler makes one at a time.
	maxFilters = 2
	// filterTimeout is the shipped scheduler's. It bounds the wait for a turn, and the turn.
	filterTimeout = 5 * time.Second
)

// nodeList passes Nodes on as they came.
type nodeList struct {
	Items []json.RawMessage `json:"items"`
}

// filterResult is kube-scheduler's ExtenderFilterResult. Nodes that fail are
// unresolvable, so that no running pod is preempted to make room on them.
type filterResult struct {
	Nodes                      *nodeList
	FailedAndUnresolvableNodes map[string]string
	Error                      string
}

// filter is the extender. It changes nothing.
func (s *server) filter(w http.ResponseWriter, r *http.Request) {
	select {
	case s.filters <- struct{}{}:
		defer func() { <-s.filters }()
	case <-r.Context().Done():
		return
	case <-time.After(filterTimeout):
		http.Error(w, "picket: too many requests at once", http.StatusTooManyRequests)
		return
	}
	// Every connection of a real server takes deadlines.
	connection, deadline := http.NewResponseController(w), time.Now().Add(filterTimeout)
	_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline)

	now := clock.Now()
	var lost []*downstream
	for _, d := range s.partitions {
		if !d.up(now) {
			lost = append(lost, d)
		}
	}
	result, err := s.keepReachable(http.MaxBytesReader(w, r.Body, maxFilterBytes), lost)
	if err != nil {
		// The scheduler shows the text only of an error that comes with status 200.
		result = filterResult{Error: "picket: " + err.Error()}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // A failure is the caller's hanging up.
}

func (s *server) keepReachable(body io.Reader, lost []*downstream) (filterResult, error) {
	var args struct{ Nodes *nodeList }
	if err := json.NewDecoder(body).Decode(&args); err != nil {
		return filterResult{}, fmt.Errorf("cannot read the scheduler's request: %w", err)
	}
	if args.Nodes == nil {
		return filterResult{}, errors.New("the request holds no Nodes: set nodeCacheCapable to false for this extender")
	}
	if len(lost) == 0 {
		return filterResult{Nodes: args.Nodes}, nil
	}
	result := filterResult{Nodes: &nodeList{Items: []json.RawMessage{}}, FailedAndUnresolvableNodes: map[string]string{}}
	for _, raw := range args.Nodes.Items {
		var node struct {
			Metadata struct {
				Name   string
				Labels labels.Set
			}
		}
		if err := json.Unmarshal(raw, &node); err != nil {
			return filterResult{}, fmt.Errorf("cannot read a Node of the scheduler's request: %w", err)
		}
		if i := slices.IndexFunc(lost, func(d *downstream) bool { return d.nodes.Matches(node.Metadata.Labels) }); i >= 0 {
			result.FailedAndUnresolvableNodes[node.Metadata.Name] = "node(s) were in partition " + lost[i].name + ", which picket cannot write to"
			s.metrics.filtered.WithLabelValues(lost[i].name).Inc()
		} else {
			result.Nodes.Items = append(result.Nodes.Items, raw)
		}
	}
	return result, nil
}
