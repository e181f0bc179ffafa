package cli

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/internal/addon/reschedule"
)

func init() { register(groupDaemons, reschedulerCommand) }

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
