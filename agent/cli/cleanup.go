package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/cleanup"
)

func init() { register(groupSetUp, cleanupCommand) }

func cleanupCommand() *cobra.Command {
	var opts cleanup.Options
	var output output
	var local bool
	cmd := &cobra.Command{
		Use:   "cleanup --local",
		Short: "Take what picket has left off this machine, with no API",
		Long: `Stop this machine's guard and watchdog, lift its holds, and remove picket's
nftables table and state. Run it as root, once the agent is gone.

It refuses while the node is armed, is fenced or holds a pod, because that pod
may have been replaced, and would then run twice. Even --force opens a volume's
seal only after its queued writes have been dropped.`,
		Example: `  picket cleanup --local
  picket cleanup --local --force --purge`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !local {
				return usageError(cmd, errors.New("say --local for this machine; picket uninstall is for the cluster"))
			}
			result, err := cleanup.Run(cmd.Context(), opts)
			if err != nil {
				return err
			}
			return output.print(cmd, result)
		},
	}
	output.flag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&local, "local", false, "act on this machine")
	flags.BoolVar(&opts.Force, "force", false, "go ahead even if a pod could then run twice")
	flags.BoolVar(&opts.Purge, "purge", false, "remove the whole state folder, with the journal")
	flags.StringVar(&opts.HostRoot, "host-root", "/", "`folder` under which the host's files are seen")
	flags.StringVar(&opts.StateDir, "state-dir", "/var/lib/picket", "the agent's state `folder`")
	flags.StringVar(&opts.RunDir, "run-dir", "/run/picket", "the `folder` that the agent shared with its guard")
	return cmd
}
