package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/google/renameio/v2"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

const configPoll = 2 * time.Second

// settings is the config that the agent runs on.
type settings struct {
	config.Config
	process *process
}

// loadSettings reads the config at start. With a bad one the agent still runs, on the last
// good one, because it has to disarm the node and to serve as a juror.
func loadSettings(p *process) (*settings, error) {
	cfg, err := config.Load(p.opts.ConfigFile)
	if err != nil {
		var lastErr error
		if cfg, lastErr = config.Load(p.statePath(lastConfigFile)); lastErr != nil {
			cfg = config.Default()
		} else if p.opts.StandIn && errors.Is(err, fs.ErrNotExist) {
			// A stand-in may outlive the pod whose volume held the file.
			err = nil
		}
	}
	return &settings{cfg, p}, err
}

// watch applies changes to the file, and keeps a copy of the last good one. It calls changed in the loop.
func (s *settings) watch(ctx context.Context, changed func()) {
	p := s.process
	var kept, seen []byte
	for ok := true; ok; ok = clock.Sleep(ctx, clock.UntilRound(configPoll)) {
		if unchanged(p.opts.ConfigFile, &seen) {
			continue
		}
		cfg, err := config.Load(p.opts.ConfigFile)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			kept, seen = nil, nil
			p.tell(ctx, func(now core.Instant, c *core.Agent) { c.SetFault(now, core.ReasonBadConfig, err.Error()) })
		case !bytes.Equal(cfg.YAML(), kept):
			kept = cfg.YAML()
			p.tell(ctx, func(now core.Instant, c *core.Agent) {
				c.SetFault(now, core.ReasonBadConfig, "")
				if !bytes.Equal(cfg.YAML(), s.YAML()) {
					s.apply(cfg)
					changed()
				}
			})
			if err := renameio.WriteFile(p.statePath(lastConfigFile), kept, 0o600); err != nil {
				p.log.Warn("Cannot keep a copy of the config", "error", err)
			}
		}
	}
}

func (s *settings) apply(cfg config.Config) {
	old, log := s.Config, s.process.log
	if cfg.Watchdog != old.Watchdog || cfg.RuntimeSocket != old.RuntimeSocket || cfg.MetricsPort != old.MetricsPort {
		log.Warn("Changes to watchdog, runtimeSocket and metricsPort take effect when the agent restarts")
		// The margin must go on covering the watchdog that is running.
		cfg.Timing.Margin += old.Watchdog.Timeout - cfg.Watchdog.Timeout
		cfg.Watchdog, cfg.RuntimeSocket, cfg.MetricsPort = old.Watchdog, old.RuntimeSocket, old.MetricsPort
	}
	s.Config = cfg
	log.Info("Applied the changed config", "profile", cfg.Profile, "dryRun", cfg.DryRun)
}

func (s *settings) forCore() core.Settings {
	return core.Settings{Timing: s.Timing, KillAfter: s.KillAfter, DryRun: s.DryRun, TwoNodes: s.TwoNodes, Watchdog: s.Watchdog.Device != ""}
}

// unchanged reports whether a small file still holds what was last seen, and
// notes what it holds now. That spares an idle agent from parsing it.
func unchanged(path string, seen *[]byte) bool {
	const small = 64 << 10
	was := *seen
	*seen = nil
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, small))
	if err != nil || len(data) == small {
		return false
	}
	*seen = data
	return was != nil && bytes.Equal(data, was)
}
