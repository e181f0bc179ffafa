package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/picket-dev/picket/agent/internal/addon/link"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/agent/internal/node/machine"
	"github.com/picket-dev/picket/agent/internal/telemetry"
	"github.com/picket-dev/picket/agent/internal/telemetry/service"
	"github.com/picket-dev/picket/fence"
)

func (o Options) bootUnit() machine.BootUnit {
	return machine.BootUnit{HostRoot: o.HostRoot, StateDir: o.StateDir, RunDir: o.RunDir}
}

func readBootID(hostRoot string) (core.BootID, error) {
	boot, err := os.ReadFile(filepath.Join(hostRoot, "proc/sys/kernel/random/boot_id"))
	if err != nil {
		return "", fmt.Errorf("cannot see the host under %s; in a pod, set hostPID and add the capability SYS_PTRACE: %w", hostRoot, err)
	}
	return core.BootID(strings.TrimSpace(string(boot))), nil
}

// stateLost reports whether a state that is missing or unreadable has ever been there.
// Every agent that has gossiped has left its keyring beside it.
func stateLost(stateDir string, stored *core.Stored) bool {
	_, err := os.Stat(filepath.Join(stateDir, keyringFile))
	return stored == nil && !errors.Is(err, fs.ErrNotExist)
}

// RunBootHold is the unit that an agent in a pod leaves on its host. It starts before the kubelet,
// and holds pods until that agent is back. To the guard it is a stand-in.
func RunBootHold(ctx context.Context, opts Options) error {
	log, flush := telemetry.NewLogger(os.Stderr, opts.LogLevel)
	defer flush()
	// systemd takes a unit that ends before it is ready for failed.
	defer service.Ready()
	boot, err := readBootID(opts.HostRoot)
	if err != nil {
		return err
	}
	stored, err := codec.LoadState(filepath.Join(opts.StateDir, stateFile))
	if err != nil {
		log.Error("Cannot tell whether this node was armed, so it is taken to have been", "error", err)
	}
	if stored != nil && stored.BootID == boot {
		log.Info("An agent has run since this machine booted")
		return nil
	}
	cfg, err := config.Load(filepath.Join(opts.StateDir, lastConfigFile))
	if err != nil {
		cfg = config.Default()
	}
	var order fence.Order
	if stored != nil || stateLost(opts.StateDir, stored) {
		translate(&order, core.BootOrder(stored, link.AtBoot(&cfg)))
	}
	if !order.StopsAny() {
		log.Info("This node was not armed when it went down, so no pod is held")
		return opts.bootUnit().Remove()
	}
	return holdBoot(ctx, opts, cfg, order, log)
}

func holdBoot(ctx context.Context, opts Options, cfg config.Config, order fence.Order, log *slog.Logger) (err error) {
	f, err := fence.New(fence.Config{HostRoot: opts.HostRoot, RunDir: opts.RunDir, RuntimeSocket: cfg.RuntimeSocket, OwnNamespace: opts.Namespace, Logger: log})
	if err != nil {
		return err
	}
	backstop, _, err := guard.Attach(ctx, guard.Options{
		RunDir: opts.RunDir, HostRoot: opts.HostRoot, RuntimeSocket: cfg.RuntimeSocket, OwnNamespace: opts.Namespace,
		GuardArgs: opts.GuardArgs, StandInArgs: opts.StandInArgs, StandIn: true, Logger: log,
	})
	if errors.Is(err, guard.ErrAgentRunning) {
		return f.Close()
	} else if err != nil {
		return errors.Join(err, f.Close())
	}
	defer func() { err = errors.Join(err, f.Close(), backstop.Close(true)) }()

	// The record tells a restart of the hold from a first start that comes after the pods.
	held, err := backstop.Held()
	if err == nil && !held.StopsAny() && len(fromAPI(f.Report().Present)) > 0 {
		return errors.New("the kubelet has started pods already, so it is too late to hold them")
	}
	backstop.Post(guard.Post{Current: order, OnExpiry: order})
	f.Enforce(order)
	log.Warn("Holding this node's pods until its agent has started")
	service.Ready()
	select {
	case <-backstop.Superseded():
		log.Info("Making way for the agent")
	case <-ctx.Done():
	}
	return nil
}
