package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/explain"
	"github.com/picket-dev/picket/agent/internal/core"
)

func init() { register(groupInspect, explainCommand) }

func explainCommand() *cobra.Command {
	var machine explain.Machine
	var cluster cluster
	var output output
	var local bool
	ask := func(ctx context.Context) (explain.Explanation, error) {
		if local {
			return explain.Local(ctx, machine, cluster.target())
		}
		client, err := cluster.client()
		if err != nil {
			return explain.Explanation{}, err
		}
		return explain.Cluster(ctx, client, cluster.target(), machine.Node)
	}
	cmd := &cobra.Command{
		Use:   "explain NODE",
		Short: "Tell what last happened to a node, and what to do next",
		Long: "Show a node's last episode as a timeline, from its last grant to the replacement of\n" +
			"its pods. Then say what holds it up now, and which command to run next.\n\nExits with 0, or with 2 when nothing could be read.",
		Example: `  picket explain node-1
  picket explain node-1 -o json
  picket explain --local    # on a node, from its journal, with no API and even no agent`,
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 0 && !local {
				return usageError(cmd, errors.New("name one node, or use --local"))
			}
			if len(args) == 1 {
				machine.Node = core.NodeName(args[0])
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), inspectTimeout)
			defer cancel()
			explanation, err := ask(ctx)
			if err == nil {
				err = output.print(cmd, explanation)
			}
			return exitWithVerdict(true, err)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	localFlags(cmd, &local, &machine.Port)
	stateDirFlag(cmd, &machine.StateDir)
	return cmd
}

func stateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", "/var/lib/picket", "the agent's state `folder`, with --local")
}
