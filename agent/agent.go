// Package agent is the process that runs on every node. It feeds the core with
// time, gossip and API results, and carries out what the core decides. It
// writes nothing in the API but its own Lease and Events.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/node/guard"
	"github.com/picket-dev/picket/agent/internal/telemetry"
)

// Version is picket's release.
const Version = telemetry.Version

// Options says who the agent is, and where it finds things.
type Options struct {
	// Node is the name of this machine's Node, and Namespace is picket's own.
	Node, Namespace string
	// Address is the one to gossip on. The zero value means the Node's internal one.
	Address netip.Addr
	// PodUID is that of the agent's pod, if it runs in one.
	PodUID string
	// ConfigFile, Kubeconfig and GossipKeyFile may be empty.
	ConfigFile, Kubeconfig, GossipKeyFile string
	// GossipSecret names the Secret with the gossip keys. Empty means picket-gossip.
	GossipSecret string
	// HostRoot is where the agent sees the host's files.
	HostRoot string
	// StateDir must survive a reboot, and RunDir must not.
	StateDir, RunDir string

	// GuardArgs make this executable call [RunGuard]. StandInArgs make it call
	// [Run] with these options and StandIn set.
	GuardArgs, StandInArgs []string
	// StandIn marks an agent that the guard started in place of a dead one.
	StandIn bool

	LogLevel slog.Level
}

// Run is the agent. When ctx ends it disarms the node and returns. If it cannot
// disarm, it leaves the node to a stand-in.
func Run(ctx context.Context, opts Options) error {
	log, flush := telemetry.NewLogger(os.Stderr, opts.LogLevel)
	defer flush()
	n, err := start(ctx, opts, log.With("node", opts.Node))
	if opts.StandIn && errors.Is(err, guard.ErrAgentRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	return n.run(ctx)
}

// RunGuard is the guard process. Only an agent can start it.
func RunGuard(ctx context.Context, runDir string) error { return guard.Run(ctx, runDir) }

// CheckConfig returns the effective settings of a config file as YAML, or an
// error that names the line at fault.
func CheckConfig(path string) ([]byte, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	return cfg.YAML(), nil
}

// start does everything slow before it takes the node over, so that the permit
// of a previous agent loses as little time as possible.
func start(ctx context.Context, opts Options, log *slog.Logger) (*node, error) {
	if opts.Node == "" {
		return nil, errors.New("the node has no name: set --node")
	}
	bootID, err := os.ReadFile(filepath.Join(opts.HostRoot, "proc/sys/kernel/random/boot_id"))
	if err != nil {
		return nil, fmt.Errorf("cannot see the host under %s; in a pod, set hostPID and add the capability SYS_PTRACE: %w", opts.HostRoot, err)
	}
	n := &node{opts: opts, log: log, news: make(chan news, 64), metrics: newMetrics()}
	n.faults.set(core.ReasonDiskFailed, os.MkdirAll(opts.StateDir, 0o700))
	n.loadConfig()

	if n.contacts, err = codec.LoadContacts(n.statePath(contactsFile)); err != nil {
		n.ignoreFile(err)
	}
	n.client, err = kube.New(kube.Options{
		Kubeconfig: opts.Kubeconfig, Direct: true, Servers: append(n.contacts.APIServers, n.config.APIServers...),
		Patience: n.config.Timing.Suspect, UserAgent: "picket-agent/" + Version, Logger: log,
	})
	if err != nil {
		return nil, err
	}
	n.events = events.NewRecorder(n.client, "picket-agent", log)

	inherited, err := n.takeOver(ctx)
	if err != nil {
		return nil, err
	}
	// Only now has the previous agent stopped writing this file.
	stored, err := codec.LoadState(n.statePath(stateFile))
	if err != nil {
		n.ignoreFile(err)
	}
	if err := n.loadKeys(stored); err != nil {
		return nil, errors.Join(err, n.enforcer.close())
	}
	n.bootID = core.BootID(strings.TrimSpace(string(bootID)))
	n.openJournal()
	n.inheritAnchor(inherited.Armed)
	n.core = core.NewAgent(clock.Now(), core.Start{
		Self: n.self(), Settings: n.settings(), Stored: stored, Held: n.held(), NoPods: n.noPods(),
		Epoch: mathrand.Uint64(), Juror: core.JurorID(rand.Text()[:12]),
		Guard: core.Guard{Armed: inherited.Armed, Deadline: core.Instant(inherited.Deadline), Fenced: inherited.Fired},
	})
	n.noteCrashes(inherited.Crashes)
	log.Info("Started", "version", Version, "profile", n.config.Profile, "dryRun", n.config.DryRun,
		"standIn", opts.StandIn, "armed", inherited.Armed, "fenced", inherited.Fired, "recentCrashes", inherited.Crashes)
	return n, nil
}

// The files in Options.StateDir.
const (
	stateFile      = "state.json"
	contactsFile   = "contacts.json"
	lastConfigFile = "config.yaml"
)

func (n *node) statePath(name string) string { return filepath.Join(n.opts.StateDir, name) }

// ignoreFile carries on without a file that cannot be read. The protocol
// tolerates a lost disk, and an agent that refused to start would not disarm.
func (n *node) ignoreFile(err error) {
	n.metrics.rejected.Count(telemetry.InputFile, err)
	n.log.Error("Starting without a state file that cannot be read", "error", err)
}
