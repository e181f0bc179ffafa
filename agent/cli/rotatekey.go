package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/rotation"
	"github.com/picket-dev/picket/agent/internal/table"
)

func init() { register(groupOperate, rotateKeyCommand) }

func rotateKeyCommand() *cobra.Command {
	var opts rotation.Options
	var cluster cluster
	var output output
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "rotate-key",
		Short: "Replace the gossip key while every node stays armed",
		Long: `Add a new gossip key, make it the one that encrypts, and drop the old. Each step
waits until every node has the one before. If it is interrupted, run it again.`,
		Example: `  picket rotate-key
  picket rotate-key --skip node-7   # node-7 is switched off
  picket rotate-key --wait-only     # after each edit of a Secret that you manage`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return usageError(cmd, errors.New("--timeout must be above zero"))
			}
			client, err := cluster.client()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			opts.Namespace, opts.Progress = cluster.namespace, progress(cmd)
			result, err := rotation.Run(ctx, client, opts)
			if err != nil {
				return err
			}
			return output.print(cmd, result)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	gossipSecretFlag(cmd, &opts.Secret)
	cmd.Flags().StringSliceVar(&opts.Skip, "skip", nil, "`nodes` not to wait for; each needs the API before it can gossip again")
	cmd.Flags().BoolVar(&opts.WaitOnly, "wait-only", false, "change nothing, and wait until every node has the Secret's keys")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long it may take in all")
	return cmd
}

// progress reports a command's steps on the standard error, which leaves the output to its result.
func progress(cmd *cobra.Command) func(string) {
	return func(step string) { cmd.PrintErrln(table.Plain(step)) }
}
