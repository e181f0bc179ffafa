package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/table"
	"github.com/picket-dev/picket/agent/internal/telemetry"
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

const (
	statusConfigMap = "picket-link-status"
	statusKey       = "status.json"
	// staleAfter is how much older than the term a status may be, for the skew of wall clocks.
	staleAfter = 30 * time.Second
)

// publish keeps the status in the upstream's API: at each change, and twice a term.
func (s *server) publish(ctx context.Context) {
	var last Status
	failing := false
	alike := func(a, b LinkStatus) bool {
		a.Age, b.Age = 0, 0
		return a == b
	}
	for clock.Sleep(ctx, min(s.config.Timing.Interval(), time.Second)) {
		status := s.status()
		if slices.EqualFunc(status.Links, last.Links, alike) && status.Time.Sub(last.Time).Abs() < status.Term/2 {
			continue
		}
		err := s.store(ctx, status)
		if err == nil {
			last = status
		} else if !failing && ctx.Err() == nil {
			s.log.Warn("Cannot publish the status; will keep trying", "error", err)
		}
		failing = err != nil
	}
}

func (s *server) store(ctx context.Context, status Status) error {
	ctx, cancel := s.request(ctx)
	defer cancel()
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: statusConfigMap}, Data: map[string]string{statusKey: string(text)}}
	patch, err := json.Marshal(object)
	if err != nil {
		return err
	}
	maps := s.client.ConfigMaps(s.namespace)
	if _, err = maps.Patch(ctx, statusConfigMap, types.MergePatchType, patch); kube.Classify(err) == kube.NotFound {
		_, err = maps.Create(ctx, object)
	}
	return err
}

// ReadStatus returns what `picket link` last published in that namespace.
func ReadStatus(ctx context.Context, client *kube.Client, namespace string) (Status, error) {
	object, err := client.ConfigMaps(namespace).Find(ctx, statusConfigMap)
	if err != nil {
		return Status{}, err
	}
	if object == nil || object.Data[statusKey] == "" {
		return Status{}, errors.New("picket link has never reported in this cluster; it runs only in an upstream, with link set in the config")
	}
	return decodeStatus(object.Data[statusKey], time.Now())
}

// metrics counts what `picket link` does, and reads the links' state at each scrape.
type metrics struct {
	registry                    *prometheus.Registry
	renewals, removed, filtered *prometheus.CounterVec
	up, age, workloads          *prometheus.Desc
	status                      func() Status
}

func newMetrics(s *server) *metrics {
	registry := telemetry.NewRegistry()
	m := &metrics{
		registry: registry, status: s.status,
		renewals:  telemetry.NewCounters(registry, "picket_link_renewals_total", "Attempts to renew the link.", "link", "kind", "outcome"),
		removed:   telemetry.NewCounters(registry, "picket_link_removed_total", "Stale copies of workloads that were removed from the worker.", "link"),
		filtered:  telemetry.NewCounters(registry, "picket_link_filtered_nodes_total", "Nodes of the partition that the extender has refused.", "link"),
		up:        prometheus.NewDesc("picket_link_up", "1 while a write to the downstream has committed within the term.", []string{"link", "kind"}, nil),
		age:       prometheus.NewDesc("picket_link_write_age_seconds", "Time since the last committed write was sent.", []string{"link", "kind"}, nil),
		workloads: prometheus.NewDesc("picket_link_workloads", "Workloads assigned to the worker: confirmed, or waiting for their last copy to stop.", []string{"link", "state"}, nil),
	}
	registry.MustRegister(telemetry.Gauges(m.gather))
	return m
}

func (m *metrics) gather(gauge telemetry.AddGauge) {
	for _, l := range m.status().Links {
		gauge(m.up, telemetry.Flag(l.Up), l.Name, string(l.Kind))
		if l.Age != 0 {
			gauge(m.age, l.Age.Seconds(), l.Name, string(l.Kind))
		}
		if l.Kind == KindWorker {
			gauge(m.workloads, float64(l.Confirmed), l.Name, "confirmed")
			gauge(m.workloads, float64(l.Waiting), l.Name, "waiting")
		}
	}
}
