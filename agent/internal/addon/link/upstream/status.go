package upstream

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/table"
)

const statusVersion = 1

// Kind says what is at the far end of a link.
type Kind string

// KindManager stands in for the workers while they cannot be listed.
const (
	KindWorker    Kind = "worker"
	KindPartition Kind = "partition"
	KindManager   Kind = "manager"
)

// Status is the state of every link, as one replica saw it at Time.
type Status struct {
	Version int           `json:"version"`
	Time    time.Time     `json:"time"`
	Term    time.Duration `json:"termNs"`
	// Up means that every link is.
	Up    bool         `json:"up"`
	Links []LinkStatus `json:"links"`
}

// LinkStatus is the state of one link.
type LinkStatus struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Up means that a write has committed within the term.
	Up bool `json:"up"`
	// Age is that of the last committed write. It is zero if this replica has made none.
	Age time.Duration `json:"ageNs,omitempty"`
	// Waiting workloads have moved here, and wait for their last copy's permit to end.
	Confirmed int    `json:"confirmed"`
	Waiting   int    `json:"waiting"`
	Error     string `json:"error,omitempty"`
}

func (s *server) status() Status {
	status := Status{Version: statusVersion, Time: time.Now().UTC(), Term: s.config.Timing.Term, Links: []LinkStatus{}}
	all, blind := s.downstreams()
	if blind != nil {
		status.Links = append(status.Links, LinkStatus{Name: "multiKueue", Kind: KindManager, Error: blind.Error()})
	}
	for _, d := range all {
		state, now := d.current(), clock.Now()
		l := LinkStatus{Name: d.name, Kind: d.kind, Up: d.up(now), Confirmed: state.confirmed, Waiting: state.waiting}
		if state.committed != 0 {
			l.Age = now.Since(state.committed)
		}
		if state.err != nil {
			l.Error = state.err.Error()
		}
		status.Links = append(status.Links, l)
	}
	status.Up = !slices.ContainsFunc(status.Links, func(l LinkStatus) bool { return !l.Up })
	return status
}

func (s *server) serveStatus(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.status()) // A failure is the caller's hanging up.
}

// Print writes the status for people.
func (s Status) Print(w io.Writer) error {
	var page table.Page
	var down []string
	for _, l := range s.Links {
		if !l.Up {
			down = append(down, l.Name)
		}
	}
	switch age := table.Age(time.Since(s.Time)); {
	case len(s.Links) == 0:
		page.Line("There are no links: the manager has no MultiKueueCluster.")
		return page.Print(w)
	case s.Up:
		page.Line("Every link is up, as of %s ago.", age)
	default:
		page.Line("No write to %s has committed within the term of %v, as of %s ago.", table.List(down, 3), s.Term, age)
	}
	page.Break()
	page.Row("LINK", "KIND", "STATE", "LAST WRITE", "CONFIRMED", "WAITING", "ERROR")
	for _, l := range s.Links {
		state, age, confirmed, waiting := "down", "", "", ""
		if l.Up {
			state = "up"
		}
		if l.Age != 0 {
			age = table.Age(l.Age)
		}
		if l.Kind == KindWorker {
			confirmed, waiting = strconv.Itoa(l.Confirmed), strconv.Itoa(l.Waiting)
		}
		page.Row(l.Name, string(l.Kind), state, age, confirmed, waiting, l.Error)
	}
	return page.Print(w)
}

// decodeStatus refuses a status that is too old to go by.
func decodeStatus(text string, now time.Time) (Status, error) {
	var s Status
	if err := json.Unmarshal([]byte(text), &s); err != nil || s.Version != statusVersion {
		return s, fmt.Errorf("ConfigMap %s holds no status of version %d", statusConfigMap, statusVersion)
	}
	if age := now.Sub(s.Time); age > s.Term+staleAfter {
		return s, fmt.Errorf("picket link last reported %s ago; see whether it is running", table.Age(age))
	}
	return s, nil
}
