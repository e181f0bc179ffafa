package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/uninstall"
)

func init() { register(groupSetUp, uninstallCommand) }

func uninstallCommand() *cobra.Command {
	var opts uninstall.Options
	var cluster cluster
	var output output
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Disarm every node, and take picket out of the cluster",
		Long: `Disarm every node, delete picket's objects and the namespace that the chart made,
and clear its taints, conditions and annotations from the Nodes.

It refuses where pods could come to harm, as while a node is fenced. It also
finishes after helm uninstall or kubectl delete, and can be run again at any point.`,
		Example: `  picket uninstall --dry-run
  picket uninstall
  picket uninstall --keep-namespace -o json`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cluster.namespace == "" || opts.Timeout <= 0 {
				return usageError(cmd, errors.New("--namespace must not be empty, and --timeout must be above zero"))
			}
			client, err := cluster.client()
			if err != nil {
				return err
			}
			opts.Namespace, opts.Progress = cluster.namespace, progress(cmd)
			result, err := uninstall.Run(cmd.Context(), client, opts)
			if err != nil {
				return err
			}
			return output.print(cmd, result)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&opts.DryRun, "dry-run", false, "list what would be removed")
	flags.BoolVar(&opts.Force, "force", false, "go ahead although pods could come to harm, or a node does not answer")
	flags.BoolVar(&opts.KeepNamespace, "keep-namespace", false, "leave the namespace, and what in it is not picket's")
	flags.DurationVar(&opts.Timeout, "timeout", 3*time.Minute, "how long to wait for the nodes, at each of two steps")
	return cmd
}
