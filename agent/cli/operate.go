package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/cli/internal/override"
	"github.com/picket-dev/picket/agent/cli/internal/rotation"
	"github.com/picket-dev/picket/agent/internal/addon/requests"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
	"github.com/picket-dev/picket/fence"
)

const armingExits = "\n\nExits with 0 when every node has confirmed, 1 when some have not, and 2 on an error.\nThe request stands whether or not they confirm."

func disarmCommand() *cobra.Command {
	a := arming{want: core.Disarmed}
	var duration time.Duration
	var note string
	cmd := &cobra.Command{
		Use:   "disarm (NODE | --all)",
		Short: "Keep nodes from fencing, for maintenance",
		Long: "Keep nodes from fencing until `picket arm`, or for a while. Their agents go on\nserving as jurors. " +
			"Neither a restart, an upgrade nor a GitOps sync undoes it." + armingExits,
		Example: `  picket disarm node-3
  picket disarm --all --for 2h --note "switch upgrade"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			suspension := codec.Suspension{Note: table.Plain(note)}
			switch timed := cmd.Flags().Changed("for"); {
			case timed && duration < time.Second:
				return usageError(cmd, fmt.Errorf("--for %s is under a second", duration))
			case len(suspension.Note) > codec.MaxNote:
				return usageError(cmd, fmt.Errorf("--note is longer than %d bytes", codec.MaxNote))
			case timed:
				suspension.Until = time.Now().Add(duration).Round(time.Second).UTC()
			}
			return a.run(cmd, args, suspension)
		},
	}
	cmd.Flags().DurationVar(&duration, "for", 0, "arm again after this `duration` (default: only on picket arm)")
	cmd.Flags().StringVar(&note, "note", "", "`text` that picket status shows meanwhile")
	a.flags(cmd)
	return cmd
}

func armCommand() *cobra.Command {
	a := arming{want: core.Armed}
	cmd := &cobra.Command{
		Use:   "arm (NODE | --all)",
		Short: "Take back picket disarm",
		Long:  "Take back `picket disarm`, for one node or for all. It does not override dryRun." + armingExits,
		Example: `  picket arm node-3     # also after picket disarm --all
  picket arm --all`,
		RunE: func(cmd *cobra.Command, args []string) error { return a.run(cmd, args, codec.Suspension{}) },
	}
	a.flags(cmd)
	return cmd
}

// arming is what disarm and arm share.
type arming struct {
	apiFlags
	want    core.State
	all     bool
	timeout time.Duration
}

func (a *arming) flags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.all, "all", false, "every node, also those that join later")
	cmd.Flags().DurationVar(&a.timeout, "timeout", 30*time.Second, "how long to wait for the nodes to confirm")
	a.apiFlags.flags(cmd)
	cmd.ValidArgsFunction = a.completeNodes
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		everyNode := a.all && len(args) == 0
		oneNode := !a.all && len(args) == 1 && args[0] != ""
		if everyNode || oneNode {
			return nil
		}
		return usageError(cmd, errors.New("name one node, or give --all"))
	}
}

func (a *arming) run(cmd *cobra.Command, args []string, wish codec.Suspension) error {
	target := suspension.All
	if !a.all {
		target = suspension.Target(args[0])
	}
	result, err := a.ask(cmd, target, wish)
	return exitWithVerdict(result.Confirmed, a.print(cmd, result, err))
}

func (a *arming) ask(cmd *cobra.Command, target suspension.Target, wish codec.Suspension) (override.Confirmation, error) {
	client, err := a.client()
	ctx, c := cmd.Context(), override.Cluster{Client: client, Namespace: a.Namespace}
	if err == nil {
		err = c.Check(ctx, target)
	}
	var asked suspension.Set
	switch {
	case err != nil:
	case a.want == core.Armed:
		asked, err = c.Lift(ctx, target)
	default:
		asked, err = c.Suspend(ctx, target, wish)
	}
	if err != nil {
		return override.Confirmation{}, err
	}
	return c.Await(ctx, target, a.want, asked, a.timeout)
}

func fenceCommand() *cobra.Command {
	var api apiFlags
	var wait bool
	var timeout, rebootAfter time.Duration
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
		ValidArgsFunction: api.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			if rebootAfter < 0 || timeout <= 0 {
				return usageError(cmd, errors.New("--timeout must be above zero, and --reboot-after not below"))
			}
			var spec requests.Spec
			if cmd.Flags().Changed("reboot-after") {
				spec.RebootAfter = rebootAfter.Round(time.Second).String()
			}
			client, err := api.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			desk := requests.Desk{Client: client, Namespace: api.Namespace}
			receipt, err := desk.Fence(cmd.Context(), args[0], spec)
			if err == nil && wait {
				ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
				defer cancel()
				err = desk.Await(ctx, &receipt, func(o requests.Outcome) { cmd.PrintErrln(table.Plain(o.Message)) })
			}
			err = api.print(cmd, receipt, err)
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
	api.flags(cmd)
	return cmd
}

func unfenceCommand() *cobra.Command {
	var api apiFlags
	cmd := &cobra.Command{
		Use:   "unfence NODE",
		Short: "Take back the request for a fence",
		Long: "Take back the request for a fence. The node resumes, and is readmitted once it is\n" +
			"stable. A node that has fenced for another reason stays fenced while that lasts.\n\n" +
			"Exits with 0 when the node has no request left, and 2 on an error.",
		Example:           "  picket unfence node-4\n  picket unfence node-4 -o json",
		Args:              exactArgs(1),
		ValidArgsFunction: api.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := api.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			withdrawal, err := requests.Desk{Client: client, Namespace: api.Namespace}.Unfence(cmd.Context(), args[0])
			if err != nil {
				return exitError{code: 2, err: err}
			}
			return api.print(cmd, withdrawal, nil)
		},
	}
	api.flags(cmd)
	return cmd
}

func releaseCommand() *cobra.Command {
	var api apiFlags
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
		ValidArgsFunction: api.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			name := table.Plain(args[0])
			if !confirmed {
				return usageError(cmd, fmt.Errorf("make sure that %s is powered off, and say so with --confirm-powered-off", name))
			}
			client, err := api.client()
			if err != nil {
				return exitError{code: 2, err: err}
			}
			c := override.Cluster{Client: client, Namespace: api.Namespace}
			result, err := c.Release(cmd.Context(), core.NodeName(args[0]), timeout, func(d time.Duration, warning string) {
				cmd.PrintErrf("%s\nWatching %s for signs of life, for %s. Interrupt now to change nothing.\n", warning, name, d)
			})
			switch {
			case errors.Is(err, override.ErrAlive):
				return exitError{code: 1, err: fmt.Errorf("refusing to release %s: %w", name, err)}
			case err != nil:
				return exitError{code: 2, err: fmt.Errorf("cannot release %s: %w", name, err)}
			}
			if err := api.print(cmd, result, nil); err != nil || !result.Done {
				return exitError{code: 1, err: err}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&confirmed, "confirm-powered-off", false, "you have seen that the machine is off, and it stays off until this command ends")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the controller to delete the pods")
	api.flags(cmd)
	return cmd
}

func rotateKeyCommand() *cobra.Command {
	var opts rotation.Options
	var api apiFlags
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
			opts.Namespace, opts.Progress = api.Namespace, progress(cmd)
			result, err := ask(cmd, api.cluster, timeout, func(ctx context.Context, client *kube.Client) (rotation.Result, error) {
				return rotation.Run(ctx, client, opts)
			})
			return api.print(cmd, result, err)
		},
	}
	api.flags(cmd)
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

func unsealCommand() *cobra.Command {
	var hostRoot, runDir string
	cmd := &cobra.Command{
		Use:   "unseal VOLUME",
		Short: "Open a volume's seal on this machine, once the storage refuses its writes",
		Long: `Open the seal of a volume whose queued writes picket cannot prove gone. Run it
as root on the node, or in its agent's pod.

First take away the node's access to the volume at the storage. Otherwise the
queued writes land on top of the next owner's, and corrupt the volume.`,
		Example: `  picket unseal pvc-8a1f
  kubectl -n picket-system exec POD -- /picket unseal pvc-8a1f`,
		Args: exactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if os.Geteuid() != 0 {
				return errors.New("this changes nftables, and so needs root")
			}
			if err := fence.Unseal(hostRoot, runDir, args[0]); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Opened the seal of %s.\n", args[0])
			return err
		},
	}
	cmd.Flags().StringVar(&hostRoot, "host-root", "/proc/1/root", "`folder` under which the host's files are seen")
	cmd.Flags().StringVar(&runDir, "run-dir", "/run/picket", "the `folder` that the agent shares with its guard")
	return cmd
}
