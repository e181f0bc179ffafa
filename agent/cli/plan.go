package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/plan"
	"github.com/picket-dev/picket/agent/internal/core"
)

func init() { register(groupInspect, planCommand) }

func planCommand() *cobra.Command {
	var cluster cluster
	var output output
	var configFile string
	cmd := &cobra.Command{
		Use:   "plan NODE",
		Short: "Show what a fence would do to each pod of a node",
		Long: "Show what would happen to each pod if the node were cut off, and why. Warn where\n" +
			"the guarantee is weaker. It changes nothing, and picket need not be installed.\n\nExits with 0, or with 2 when the cluster could not be read.",
		Example: `  picket plan node-1
  picket plan node-1 --config new.yaml    # try rules before you apply them
  picket plan node-1 -o json`,
		Args:              exactArgs(1),
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			if configFile == "" && cmd.Flags().Changed("config") {
				return usageError(cmd, errors.New("--config names no file"))
			}
			client, err := cluster.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), inspectTimeout)
			defer cancel()
			forecast, err := plan.Make(ctx, client, cluster.namespace, core.NodeName(args[0]), configFile)
			if err == nil {
				err = output.print(cmd, forecast)
			}
			return exitWithVerdict(true, err)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	cmd.Flags().StringVar(&configFile, "config", "", "config `file` to go by (default: the ConfigMap picket)")
	return cmd
}
