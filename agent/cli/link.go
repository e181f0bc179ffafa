package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/internal/addon/link/upstream"
)

const linkStatusTimeout = 15 * time.Second

func init() { register(groupDaemons, linkCommand) }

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
	var cluster cluster
	var output output
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Say whether every link is up",
		Long:    "Say whether every link from this cluster is up.\n\nExits with 0 when every link is up, 1 when not, and 2 when that is unknown.",
		Example: "  picket link status\n  picket link status -o json",
		Args:    exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := cluster.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), linkStatusTimeout)
			defer cancel()
			status, err := upstream.ReadStatus(ctx, client, cluster.namespace)
			if err == nil {
				err = output.print(cmd, status)
			}
			switch {
			case err != nil:
				return exitError{code: 2, err: err}
			case !status.Up:
				return exitError{code: 1}
			}
			return nil
		},
	}
	cluster.flags(cmd)
	output.flag(cmd)
	return cmd
}
