package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

type linkMetrics struct{ lapsed, paused prometheus.Gauge }

func newLinkMetrics(registry prometheus.Registerer) *linkMetrics {
	in := promauto.With(registry)
	return &linkMetrics{
		lapsed: in.NewGauge(prometheus.GaugeOpts{Name: "picket_link_lapsed", Help: "1 while this node has no permit from the upstream cluster."}),
		paused: in.NewGauge(prometheus.GaugeOpts{Name: "picket_link_paused_pods", Help: "Pods on this node that wait for the upstream cluster to confirm them."}),
	}
}

func (n *node) reportLink(now core.Instant, r core.Restraint) {
	l := &n.linked
	lapsed := now >= l.gate.Until
	l.metrics.lapsed.Set(telemetry.Flag(lapsed))
	l.metrics.paused.Set(float64(len(r.Paused)))
	// On a live link every new pod waits a moment, which is worth no Event.
	switch {
	case lapsed && !l.announced && len(r.Paused) > 0:
		l.announced = true
		n.tellOfLink(true, "LinkLapsed", fmt.Sprintf("The upstream cluster has not renewed its link in time; pausing the pods that depend on it (%d now)", len(r.Paused)))
	case !lapsed && l.announced:
		l.announced = false
		n.tellOfLink(false, "LinkRestored", "The upstream cluster renews its link again; the workloads that it confirms resume")
	}
}

func (n *node) tellOfLink(warning bool, reason, message string) {
	level := slog.LevelInfo
	if warning {
		level = slog.LevelWarn
	}
	n.log.Log(context.Background(), level, message, "event", reason)
	n.events.Record(events.Event{Node: core.NodeName(n.opts.Node), NodeUID: n.contacts.Node, Warning: warning, Reason: reason, Message: message})
}

// gateFile carries the link's permits to the next agent, so that a restart neither
// pauses a pod nor lets one go. It is in Options.RunDir, so writing it cannot hang.
type gateFile struct {
	Version int           `json:"version"`
	BootID  core.BootID   `json:"bootID"`
	Gate    protocol.Gate `json:"gate"`
}

const gateVersion = 1

func (n *node) gatePath() string { return filepath.Join(n.opts.RunDir, "link.json") }

func (n *node) saveGate() {
	data, err := json.Marshal(gateFile{gateVersion, n.bootID, n.linked.gate})
	if err == nil {
		err = renameio.WriteFile(n.gatePath(), data, 0o600, renameio.WithTempDir(n.opts.RunDir))
	}
	if err != nil {
		n.log.Warn("Cannot leave the link's permits for the next agent", "error", err)
	}
}

func (n *node) loadGate() {
	var file gateFile
	data, err := os.ReadFile(n.gatePath())
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		n.ignoreFile(fmt.Errorf("%s: %w", n.gatePath(), err))
	case file.Version != gateVersion:
		n.ignoreFile(fmt.Errorf("%s has version %d, and this picket reads %d", n.gatePath(), file.Version, gateVersion))
	case file.BootID == n.bootID:
		if n.linked.gate = file.Gate; !n.opts.StandIn {
			n.linked.gate.LeftAt = 0
		}
	}
}

func (n *node) dropGate() {
	_ = os.Remove(n.gatePath()) // Mostly there is none.
}
