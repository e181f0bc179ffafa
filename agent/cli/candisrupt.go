package cli

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/table"
)

const disruptTimeout = 30 * time.Second

func init() { register(groupInspect, canDisruptCommand) }

// disruptResult is the output of can-disrupt.
type disruptResult struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	disruption.Verdict
}

func (r disruptResult) Print(w io.Writer) error {
	var p table.Page
	p.Line("%s: %s", r.Answer, r.Message)
	return p.Print(w)
}

func canDisruptCommand() *cobra.Command {
	var (
		cluster    cluster
		output     output
		configFile string
	)
	check := func(ctx context.Context, node string) disruption.Verdict {
		ctx, cancel := context.WithTimeout(ctx, disruptTimeout)
		defer cancel()
		client, err := cluster.client()
		if err != nil {
			return disruption.Undecided(err)
		}
		policy, err := disruption.ReadPolicy(ctx, client, cluster.namespace, configFile)
		if err != nil {
			return disruption.Undecided(err)
		}
		return disruption.Check(ctx, client, cluster.namespace, policy, node)
	}
	cmd := &cobra.Command{
		Use:   "can-disrupt NODE",
		Short: "Say whether a node may be taken down now",
		Long: "Say whether a node may be taken down now, as the controller would for a requested\n" +
			"fence: a worker within maxUnavailable, and a control-plane node only while etcd\n" +
			"keeps its quorum without it. The answer reserves nothing.\n\nExits with 0 for yes, 1 for no, and 2 when that is unknown.",
		Example: `  picket can-disrupt node-1
  picket can-disrupt node-1 -o json
  until picket can-disrupt node-1; do sleep 10; done`,
		Args:              exactArgs(1),
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			verdict := check(cmd.Context(), args[0])
			switch err := output.print(cmd, disruptResult{Version: 1, Node: args[0], Verdict: verdict}); {
			case err != nil || verdict.Answer == disruption.Unknown:
				return exitError{code: 2, err: err}
			case verdict.Answer != disruption.Yes:
				return exitError{code: 1}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&configFile, "config", "", "the controller's config `file` (default: the ConfigMap picket)")
	output.flag(cmd)
	cluster.flags(cmd)
	return cmd
}
