package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/credential"
)

const issueTimeout = 30 * time.Second

func init() {
	register(groupSetUp, kubeconfigCommand)
	register(groupDaemons, anchorCommand)
}

func kubeconfigCommand() *cobra.Command {
	var (
		c          cluster
		request    credential.Request
		controller bool
		file       string
	)
	cmd := &cobra.Command{
		Use:   "kubeconfig NODE",
		Short: "Issue the credential of an agent or a controller under systemd",
		Long: "Issue a kubeconfig for the agent, or the controller, that systemd runs on a node.\n\n" +
			"It has the rights of picket's pods on that node. It ends when it expires, or when the\nNode or the ServiceAccount is deleted.",
		Example: `  picket kubeconfig node-1 --file /etc/picket/kubeconfig
  picket kubeconfig node-1 --controller --file /etc/picket/controller.kubeconfig
  picket kubeconfig node-2 --server https://10.0.0.1:6443 | ssh root@node-2 'umask 077; cat >/etc/picket/kubeconfig'`,
		Args:              exactArgs(1),
		ValidArgsFunction: c.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Namespace, request.Node, request.Account = c.namespace, args[0], credential.Agent
			if controller {
				request.Account = credential.Controller
			}
			if err := request.Check(); err != nil {
				return usageError(cmd, err)
			}
			client, err := c.client()
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), issueTimeout)
			defer cancel()
			issued, err := credential.Issue(ctx, client, request)
			if err != nil {
				return err
			}
			if file == "" {
				_, err = cmd.OutOrStdout().Write(issued.Kubeconfig)
			} else {
				err = writePrivate(file, issued.Kubeconfig)
			}
			if err != nil {
				return fmt.Errorf("write the kubeconfig: %w", err)
			}
			for _, warning := range issued.Warnings {
				cmd.PrintErrln("Warning:", warning)
			}
			cmd.PrintErrf("The credential expires on %s.\n", issued.Expires.UTC().Format("2006-01-02 at 15:04 MST"))
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&controller, "controller", false, "issue the controller's credential, not the agent's")
	flags.DurationVar(&request.Lifetime, "duration", 365*24*time.Hour, "how long the credential lasts")
	flags.StringVar(&request.Server, "server", "", "`URL` at which the node reaches an apiserver (default: the one in use here)")
	flags.StringVar(&file, "file", "", "`file` to replace, readable by its owner alone (default: standard output)")
	c.flags(cmd)
	return cmd
}

// writePrivate replaces a file whole, and does not keep the old one's permissions.
func writePrivate(path string, content []byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func anchorCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "anchor",
		Short:  "Do nothing, in the pod whose end tells an agent under systemd of an uninstall",
		Hidden: true,
		Args:   exactArgs(0),
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
