package cli

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent"
	"github.com/picket-dev/picket/agent/controller"
	"github.com/picket-dev/picket/agent/internal/addon/link/upstream"
	"github.com/picket-dev/picket/agent/internal/addon/reschedule"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func agentCommand() *cobra.Command {
	var opts agent.Options
	var bootHold bool
	cmd := &cobra.Command{
		Use:     "agent",
		Short:   "Run the agent of one node",
		Long:    "Run the agent of one node, as root. SIGTERM disarms the node, unless the machine is shutting down.",
		Example: "  picket agent --config /etc/picket/config.yaml --kubeconfig /etc/picket/kubeconfig",
		Args:    exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A log whose reader has died must not take the agent with it.
			signal.Ignore(syscall.SIGPIPE)
			opts.GuardArgs = []string{"guard", opts.RunDir}
			opts.PlaceholderArgs = []string{"placeholder"}
			if bootHold {
				opts.BootHoldArgs = []string{"boot-hold", opts.Namespace, opts.StateDir, opts.RunDir}
			}
			opts.StandInArgs = slices.Clone(os.Args[1:])
			if !opts.StandIn {
				opts.StandInArgs = append(opts.StandInArgs, "--stand-in")
			}
			return agent.Run(cmd.Context(), opts)
		},
	}
	hostname, _ := os.Hostname() // Without one, --node is required.
	flags := cmd.Flags()
	flags.StringVar(&opts.Node, "node", strings.ToLower(hostname), "`name` of this machine's Node")
	flags.TextVar(&opts.Address, "address", netip.Addr{}, "`IP` to gossip on (default: the Node's internal address)")
	flags.StringVar(&opts.PodUID, "pod-uid", "", "`UID` of the agent's own pod, if it runs in one")
	flags.StringVar(&opts.GossipKeyFile, "gossip-key-file", "", "`file` with the gossip keys (default: the Secret picket-gossip)")
	flags.StringVar(&opts.HostRoot, "host-root", "/", "`folder` under which the host's files are seen")
	flags.StringVar(&opts.StateDir, "state-dir", "/var/lib/picket", "`folder` for state that must survive a reboot")
	flags.StringVar(&opts.RunDir, "run-dir", "/run/picket", "`folder` on a tmpfs, shared with the guard")
	flags.BoolVar(&bootHold, "boot-hold", true, "in a pod, leave a systemd unit on the host that holds pods after a reboot")
	flags.BoolVar(&opts.StandIn, "stand-in", false, "set by the guard when it replaces a dead agent")
	flags.Lookup("stand-in").Hidden = true
	gossipSecretFlag(cmd, &opts.GossipSecret)
	daemonFlags(cmd, &opts.ConfigFile, &opts.LogLevel)
	clusterFlags(cmd, &opts.Kubeconfig, &opts.Namespace)
	return cmd
}

func guardCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "guard RUN_DIR",
		Short:  "Run the guard (only an agent can start it)",
		Hidden: true,
		Args:   exactArgs(1),
		RunE:   func(cmd *cobra.Command, args []string) error { return agent.RunGuard(cmd.Context(), args[0]) },
	}
}

func bootHoldCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "boot-hold NAMESPACE STATE_DIR RUN_DIR",
		Short:  "Hold pods from the boot until the agent's pod has started (only systemd starts it)",
		Hidden: true,
		Args:   exactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			return agent.RunBootHold(cmd.Context(), agent.Options{
				HostRoot: "/", Namespace: args[0], StateDir: args[1], RunDir: args[2], GuardArgs: []string{"guard", args[2]}, StandInArgs: os.Args[1:],
			})
		},
	}
}

func anchorCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "anchor",
		Short:  "Do nothing, in the pod whose end tells an agent under systemd of an uninstall",
		Hidden: true,
		Args:   exactArgs(0),
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}

func placeholderCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "placeholder",
		Short:  "Do nothing, in the cgroup of an agent's container",
		Hidden: true,
		Args:   exactArgs(0),
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}

func controllerCommand() *cobra.Command {
	var opts controller.Options
	cmd := &cobra.Command{
		Use:     "controller",
		Short:   "Run one replica of the controller",
		Long:    "Run one replica of the controller, which taints nodes, releases their pods and readmits them.",
		Example: "  picket controller --config /etc/picket/config.yaml --kubeconfig /etc/picket/controller.kubeconfig",
		Args:    exactArgs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return controller.Run(cmd.Context(), opts) },
	}
	gossipSecretFlag(cmd, &opts.GossipSecret)
	daemonFlags(cmd, &opts.ConfigFile, &opts.LogLevel)
	clusterFlags(cmd, &opts.Kubeconfig, &opts.Namespace)
	return cmd
}

const linkStatusTimeout = 15 * time.Second

func linkCommand() *cobra.Command {
	var opts upstream.Options
	cmd := &cobra.Command{
		Use:   "link",
		Short: "Keep the links to downstream clusters alive",
		Long: "Renew a Lease in each of a MultiKueue manager's workers and of a scheduler's\n" +
			"partitions, and serve the scheduler extender. It runs in the upstream cluster,\nand reads link in the config.",
		Example: `  picket link --config config.yaml
  picket link status`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return upstream.Run(cmd.Context(), opts) },
	}
	daemonFlags(cmd, &opts.ConfigFile, &opts.LogLevel)
	clusterFlags(cmd, &opts.Kubeconfig, &opts.Namespace)
	cmd.AddCommand(linkStatusCommand())
	return cmd
}

func linkStatusCommand() *cobra.Command {
	var api apiFlags
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Say whether every link is up",
		Long:    "Say whether every link from this cluster is up.\n\nExits with 0 when every link is up, 1 when not, and 2 when that is unknown.",
		Example: "  picket link status\n  picket link status -o json",
		Args:    exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := ask(cmd, api.cluster, linkStatusTimeout, func(ctx context.Context, client *kube.Client) (upstream.Status, error) {
				return upstream.ReadStatus(ctx, client, api.Namespace)
			})
			return exitWithVerdict(status.Up, api.print(cmd, status, err))
		},
	}
	api.flags(cmd)
	return cmd
}

func reschedulerCommand() *cobra.Command {
	var opts reschedule.Options
	cmd := &cobra.Command{
		Use:     "rescheduler",
		Short:   "Run one replica of the part that moves failing pods",
		Long:    "Evict pods labelled picket.dev/reschedule=true that keep failing on a node, and steer their\nreplacements elsewhere. The chart runs this when reschedule.enabled is set.",
		Example: "  picket rescheduler --failures 3 --window 20m",
		Args:    exactArgs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return reschedule.Run(cmd.Context(), opts) },
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Failures, "failures", 3, "crashes or OOM kills of one container, within --window, that move its pod")
	flags.DurationVar(&opts.Window, "window", 20*time.Minute, "how long a failure counts")
	flags.IntVar(&opts.MaxMoves, "max-moves", 3, "moves after which a workload is left alone")
	flags.DurationVar(&opts.Remember, "remember", time.Hour, "how long after its last move a workload avoids the nodes that it tried")
	flags.DurationVar(&opts.Patience, "patience", 30*time.Second, "how long a steered pod may find no node")
	flags.Uint16Var(&opts.WebhookPort, "webhook-port", 9443, "`port` of the admission webhook")
	flags.Uint16Var(&opts.MetricsPort, "metrics-port", 9961, "`port` for metrics and health")
	flags.TextVar(&opts.LogLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	clusterFlags(cmd, &opts.Kubeconfig, &opts.Namespace)
	return cmd
}
