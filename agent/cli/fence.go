package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/requests"
	"github.com/picket-dev/picket/agent/internal/table"
)

func init() { register(groupOperate, fenceCommand, unfenceCommand) }

func (c *cluster) desk() (requests.Desk, error) {
	client, err := c.client()
	return requests.Desk{Client: client, Namespace: c.namespace}, err
}

func fenceCommand() *cobra.Command {
	var (
		cluster              cluster
		output               output
		wait                 bool
		timeout, rebootAfter time.Duration
	)
	cmd := &cobra.Command{
		Use:   "fence NODE",
		Short: "Ask a node to stop its pods, and have them replaced",
		Long: "Ask a node to stop its pods, and have them replaced. The pods are killed with no\n" +
			"grace period. The request waits for the disruption budget, and the node stays\nfenced until picket unfence.\n\n" +
			"Exits with 0 when the request is made, 1 when it has failed, and 2 on any other\n" +
			"error. With --wait, 0 means that the node is revoked, and 2 that this is unknown.",
		Example: `  picket fence node-4
  picket fence node-4 --wait -o json
  picket fence node-4 --reboot-after 5m`,
		Args:              exactArgs(1),
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			if rebootAfter < 0 || timeout <= 0 {
				return usageError(cmd, errors.New("--timeout must be above zero, and --reboot-after not below"))
			}
			var spec requests.Spec
			if cmd.Flags().Changed("reboot-after") {
				spec.RebootAfter = rebootAfter.Round(time.Second).String()
			}
			desk, err := cluster.desk()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			receipt, err := desk.Fence(cmd.Context(), args[0], spec)
			if err == nil && wait {
				ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
				defer cancel()
				err = desk.Await(ctx, &receipt, func(o requests.Outcome) { cmd.PrintErrln(table.Plain(o.Message)) })
			}
			if err == nil {
				err = output.print(cmd, receipt)
			}
			switch status := receipt.Succeeded.Status; {
			case err != nil:
				return exitError{code: 2, err: err}
			case status == metav1.ConditionFalse:
				return exitError{code: 1}
			case status != metav1.ConditionTrue && wait:
				return exitError{code: 2, err: fmt.Errorf("stopped waiting; the request stands until picket unfence %s", table.Word(args[0]))}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the node is revoked, or the request fails")
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "how long --wait waits")
	cmd.Flags().DurationVar(&rebootAfter, "reboot-after", 0, "reboot the node if the request still stands after this long; needs requests.allowReboot (default: never)")
	output.flag(cmd)
	cluster.flags(cmd)
	return cmd
}

func unfenceCommand() *cobra.Command {
	var cluster cluster
	var output output
	cmd := &cobra.Command{
		Use:   "unfence NODE",
		Short: "Take back the request for a fence",
		Long: "Take back the request for a fence. The node resumes, and is readmitted once it is\n" +
			"stable. A node that has fenced for another reason stays fenced while that lasts.\n\n" +
			"Exits with 0 when the node has no request left, and 2 on an error.",
		Example:           "  picket unfence node-4\n  picket unfence node-4 -o json",
		Args:              exactArgs(1),
		ValidArgsFunction: cluster.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			desk, err := cluster.desk()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			withdrawal, err := desk.Unfence(cmd.Context(), args[0])
			if err != nil {
				return exitError{code: 2, err: err}
			}
			return output.print(cmd, withdrawal)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	return cmd
}
