package agent

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// process is what all parts of an agent share. It does not change after the start, and any goroutine may use it.
type process struct {
	opts    Options
	log     *slog.Logger
	metrics *metrics
	client  *kube.Client
	events  *events.Recorder
	inbox   chan news
	woken   chan struct{}
}

// news runs in the loop. It is how another goroutine reaches the core, or the state of its own part.
type news func(now core.Instant, c *core.Agent)

func (p *process) tell(ctx context.Context, f news) {
	select {
	case p.inbox <- f:
	case <-ctx.Done():
	}
}

func (p *process) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *process) name() core.NodeName { return core.NodeName(p.opts.Node) }

// The files in Options.StateDir.
const (
	stateFile      = "state.json"
	contactsFile   = "contacts.json"
	keyringFile    = "keyring.json"
	lastConfigFile = "config.yaml"
)

func (p *process) statePath(name string) string { return filepath.Join(p.opts.StateDir, name) }

// ignoreFile carries on without a file that cannot be read. The protocol
// tolerates a lost disk, and an agent that refused to start would not disarm.
func (p *process) ignoreFile(err error) {
	if err != nil {
		p.metrics.rejected.Count(telemetry.InputFile, err)
		p.log.Error("Starting without a state file that cannot be read", "error", err)
	}
}

func saveState(ctx context.Context, p *process, state core.Stored) {
	err := codec.SaveState(p.statePath(stateFile), state)
	p.tell(ctx, func(now core.Instant, c *core.Agent) { c.Saved(now, problemOf(err)) })
}

// problemOf words an error for the core, to which an empty problem is none.
func problemOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
