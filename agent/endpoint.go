package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/journal"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// stallLimit is how long the loop may stand still before /healthz fails.
const stallLimit = 30 * time.Second

func (r *reporter) serve(ctx context.Context, port uint16) {
	r.metrics.registry.MustRegister(statusCollector{&r.latest})
	routes := telemetry.Routes(r.metrics.registry, r.healthy, r.ready)
	routes.HandleFunc("GET "+standing.Route, func(w http.ResponseWriter, _ *http.Request) {
		if err := r.healthy(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		// A failure here is the caller's hanging up.
		_ = json.NewEncoder(w).Encode(standing.OfAgent(r.name(), r.latest.Load().Status))
	})
	routes.HandleFunc("GET "+journal.Route, r.serveJournal)
	telemetry.Serve(ctx, port, routes, r.log)
}

func (r *reporter) healthy() error {
	if is := r.latest.Load(); is == nil || clock.Now().Since(is.at) > stallLimit {
		return errors.New("the agent's loop is not running")
	}
	return nil
}

// ready fails for faults of this agent, so that a bad rollout stops at its first
// node. Trouble in the cluster, and a fence, are no fault of the agent.
func (r *reporter) ready() error {
	if err := r.healthy(); err != nil {
		return err
	}
	is := r.latest.Load()
	blameless := []core.Reason{core.ReasonDryRun, core.ReasonSuspended, core.ReasonNoJury, core.ReasonGossipLost}
	if is.State != core.Disarmed || slices.Contains(blameless, is.Reason) {
		return nil
	}
	return fmt.Errorf("disarmed: %s", standing.Explain(is.Reason, is.Detail))
}

// serveJournal leaves out the names of pods, since anyone on the network may ask.
func (r *reporter) serveJournal(w http.ResponseWriter, _ *http.Request) {
	if !r.chronicle.serving.TryLock() {
		http.Error(w, "the journal is being read for someone else", http.StatusServiceUnavailable)
		return
	}
	defer r.chronicle.serving.Unlock()
	j, err := journal.Read(r.opts.StateDir)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	for i := range j.Entries {
		j.Entries[i].Pods = nil
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(j) // A failure here is the caller's hanging up.
}
