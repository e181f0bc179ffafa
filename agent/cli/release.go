package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/override"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

func init() { register(groupOperate, releaseCommand) }

func releaseCommand() *cobra.Command {
	var cluster cluster
	var output output
	var confirmed bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "release NODE --confirm-powered-off",
		Short: "Release the pods of a node that you know to be powered off",
		Long: `Release the pods of a node that picket cannot prove to have stopped, as when too few
of its jurors are left. Your word replaces their votes: if the node is running, its
pods may run twice. Check its power, not its network.

The command first watches the node for some seconds, and refuses at any sign of life.

Exits with 0 when the pods are released, 1 when the node is alive or the release is
not finished, and 2 on an error.`,
		Example:           "  picket release node-3 --confirm-powered-off",
		Args:              exactArgs(1),
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			name := table.Plain(args[0])
			if !confirmed {
				return usageError(cmd, fmt.Errorf("make sure that %s is powered off, and say so with --confirm-powered-off", name))
			}
			client, err := cluster.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			c := override.Cluster{Client: client, Namespace: cluster.namespace}
			result, err := c.Release(cmd.Context(), core.NodeName(args[0]), timeout, func(d time.Duration, warning string) {
				cmd.PrintErrf("%s\nWatching %s for signs of life, for %s. Interrupt now to change nothing.\n", warning, name, d)
			})
			switch {
			case errors.Is(err, override.ErrAlive):
				return exitError{code: 1, err: fmt.Errorf("refusing to release %s: %w", name, err)}
			case err != nil:
				return exitError{code: 2, err: fmt.Errorf("cannot release %s: %w", name, err)}
			}
			if err := output.print(cmd, result); err != nil || !result.Done {
				return exitError{code: 1, err: err}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&confirmed, "confirm-powered-off", false, "you have seen that the machine is off, and it stays off until this command ends")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the controller to delete the pods")
	output.flag(cmd)
	cluster.flags(cmd)
	return cmd
}
