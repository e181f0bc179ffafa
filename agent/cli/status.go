package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/status"
)

// inspectTimeout bounds a command that only reads.
const inspectTimeout = 30 * time.Second

func init() { register(groupInspect, statusCommand) }

func statusCommand() *cobra.Command {
	var opts status.Options
	var cluster cluster
	var output output
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether every node is protected",
		Long: "Say whether every node is protected, and if not, why not. Where a link is broken,\n" +
			"show who hears whom.\n\nExits with 0 when every node is protected, 1 when not, and 2 when that is unknown.",
		Example: `  picket status
  picket status --watch
  picket status --matrix    # who hears whom, even if all is well
  picket status -o json
  picket status --local     # on a node, with no API`,
		Args:              exactArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Local && opts.Matrix {
				return usageError(cmd, errors.New("--matrix needs the API: one agent knows only whom it hears itself"))
			}
			opts.JSON, opts.Kubeconfig, opts.Context, opts.Namespace = output.json, cluster.kubeconfig, cluster.context, cluster.namespace
			return exitWithVerdict(status.Print(cmd.Context(), cmd.OutOrStdout(), opts))
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	cmd.Flags().BoolVarP(&opts.Watch, "watch", "w", false, "report again on every change, until interrupted")
	cmd.Flags().BoolVar(&opts.Matrix, "matrix", false, "show who hears whom for all nodes")
	localFlags(cmd, &opts.Local, &opts.Port)
	return cmd
}

func localFlags(cmd *cobra.Command, local *bool, port *uint16) {
	cmd.Flags().BoolVar(local, "local", false, "look at this machine, and ask no API")
	cmd.Flags().Uint16Var(port, "port", 0, "the agent's metricsPort, with --local (default 9958)")
}

// exitWithVerdict exits with 0 for yes, 1 for no, and 2 for an error.
func exitWithVerdict(well bool, err error) error {
	switch {
	case err != nil:
		return exitError{code: 2, err: err}
	case !well:
		return exitError{code: 1}
	}
	return nil
}
