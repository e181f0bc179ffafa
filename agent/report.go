package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/journal"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// stallLimit is how long the loop may stand still before /healthz fails.
const stallLimit = 30 * time.Second

// report is the loop's account of the node at one moment.
type report struct {
	core.Status
	at core.Instant
}

func (n *node) publish() {
	at := clock.Now()
	n.report.Store(&report{n.core.Status(at), at})
	n.chronicle.observe(n.report.Load().Status)
}

func (n *node) serve(ctx context.Context, port uint16) {
	n.metrics.registry.MustRegister(statusCollector{&n.report})
	routes := telemetry.Routes(n.metrics.registry, n.healthy, n.ready)
	routes.HandleFunc("GET "+standing.Route, func(w http.ResponseWriter, _ *http.Request) {
		if err := n.healthy(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		// A failure here is the caller's hanging up.
		_ = json.NewEncoder(w).Encode(standing.OfAgent(core.NodeName(n.opts.Node), n.report.Load().Status))
	})
	routes.HandleFunc("GET "+journal.Route, n.serveJournal)
	telemetry.Serve(ctx, port, routes, n.log)
}

func (n *node) healthy() error {
	if r := n.report.Load(); r == nil || clock.Now().Since(r.at) > stallLimit {
		return errors.New("the agent's loop is not running")
	}
	return nil
}

// ready fails for faults of this agent, so that a bad rollout stops at its first
// node. Trouble in the cluster, and a fence, are no fault of the agent.
func (n *node) ready() error {
	if err := n.healthy(); err != nil {
		return err
	}
	r := n.report.Load()
	if r.State != core.Disarmed || r.Reason == core.ReasonDryRun || r.Reason == core.ReasonSuspended || r.Reason == core.ReasonNoJury || r.Reason == core.ReasonGossipLost {
		return nil
	}
	return fmt.Errorf("disarmed: %s", standing.Explain(r.Reason, r.Detail))
}

// announce turns a moment into a log line, a metric and a Kubernetes Event.
func (n *node) announce(e core.Event) {
	status := n.core.Status(clock.Now())
	n.metrics.count(clock.Now(), e, status)
	level, message := slog.LevelWarn, ""
	switch e.Kind {
	case core.EventArmed:
		level, message = slog.LevelInfo, fmt.Sprintf("Armed, with the jury %v", standing.Names(status.Jury))
	case core.EventDisarmed:
		message = "Disarmed: " + standing.Explain(e.Reason, status.Detail)
		if e.Reason == core.ReasonStarting || e.Reason == core.ReasonStopped || e.Reason == core.ReasonDryRun {
			level = slog.LevelInfo
		}
	case core.EventFenced:
		message = "Stopping this node's pods: " + marks.Explain(e.Reason)
	case core.EventVerified:
		level, message = slog.LevelInfo, "Verified that this node's pods have stopped"
	case core.EventIncomplete:
		level, message = slog.LevelError, "Cannot verify that this node's pods have stopped: "+status.Detail
	case core.EventResumed:
		level, message = slog.LevelInfo, "Pods that were not released may run again"
	case core.EventWouldFence:
		message = "Without dryRun this node would stop its pods: " + marks.Explain(e.Reason)
	case core.EventStrictStop:
		message = "Stopping this node's strict pods: no write to its Lease has committed in time"
	case core.EventJuryChanged:
		n.log.Info("Changed the jury", "event", e.Kind, "jury", standing.Names(status.Jury))
		n.journalEvent(e, fmt.Sprintf("Changed the jury to %v", standing.Names(status.Jury)))
		return
	case core.EventVoted:
		n.log.Info("Voted that a node's permit has ended", "event", e.Kind, "subject", e.Subject)
		n.journalEvent(e, fmt.Sprintf("Voted that the permit of %s has ended", e.Subject))
		return
	}
	n.journalEvent(e, message)
	n.log.Log(context.Background(), level, message, "event", e.Kind, "reason", e.Reason)
	if e.Reason != core.ReasonStarting {
		n.events.Record(events.Event{
			Node: core.NodeName(n.opts.Node), NodeUID: n.contacts.Node,
			Warning: level > slog.LevelInfo, Reason: string(e.Kind), Message: message,
		})
	}
}
