package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/fence"
)

func init() { register(groupOperate, unsealCommand) }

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
