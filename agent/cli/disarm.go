package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/override"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

func init() { register(groupOperate, disarmCommand, armCommand) }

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
	want    core.State
	cluster cluster
	output  output
	all     bool
	timeout time.Duration
}

func (a *arming) flags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.all, "all", false, "every node, also those that join later")
	cmd.Flags().DurationVar(&a.timeout, "timeout", 30*time.Second, "how long to wait for the nodes to confirm")
	a.output.flag(cmd)
	a.cluster.flags(cmd)
	cmd.ValidArgsFunction = a.cluster.completeNodes
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if a.all && len(args) == 0 || !a.all && len(args) == 1 && args[0] != "" {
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
	if err == nil {
		err = a.output.print(cmd, result)
	}
	switch {
	case err != nil:
		return exitError{code: 2, err: err}
	case !result.Confirmed:
		return exitError{code: 1}
	}
	return nil
}

func (a *arming) ask(cmd *cobra.Command, target suspension.Target, wish codec.Suspension) (override.Confirmation, error) {
	client, err := a.cluster.client()
	ctx, c := cmd.Context(), override.Cluster{Client: client, Namespace: a.cluster.namespace}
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
