package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent"
	"github.com/picket-dev/picket/agent/cli/internal/cleanup"
	"github.com/picket-dev/picket/agent/cli/internal/credential"
	"github.com/picket-dev/picket/agent/cli/internal/uninstall"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

func configCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Work with config files",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("the command is: picket config check FILE"))
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "check FILE",
		Short: "Print a config's effective settings, or the line at fault",
		Example: `  picket config check config.yaml
  kubectl -n picket-system get configmap picket -o jsonpath='{.data.config\.yaml}' | picket config check /dev/stdin`,
		Args: exactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usageError(cmd, errors.New("the file's name is empty"))
			}
			settings, err := agent.CheckConfig(args[0])
			if err == nil {
				_, err = cmd.OutOrStdout().Write(settings)
			}
			return err
		},
	})
	return cmd
}

const issueTimeout = 30 * time.Second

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
			request.Namespace, request.Node, request.Account = c.Namespace, args[0], credential.Agent
			if controller {
				request.Account = credential.Controller
			}
			if err := request.Check(); err != nil {
				return usageError(cmd, err)
			}
			issued, err := ask(cmd, c, issueTimeout, func(ctx context.Context, client *kube.Client) (credential.Issued, error) {
				return credential.Issue(ctx, client, request)
			})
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

func uninstallCommand() *cobra.Command {
	var opts uninstall.Options
	var api apiFlags
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Disarm every node, and take picket out of the cluster",
		Long: `Disarm every node, delete picket's objects and the namespace that the chart made,
and clear its taints, conditions and annotations from the Nodes.

It refuses where pods could come to harm, as while a node is fenced. It also
finishes after helm uninstall or kubectl delete, and can be run again at any point.`,
		Example: `  picket uninstall --dry-run
  picket uninstall
  picket uninstall --keep-namespace -o json`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if api.Namespace == "" || opts.Timeout <= 0 {
				return usageError(cmd, errors.New("--namespace must not be empty, and --timeout must be above zero"))
			}
			client, err := api.client()
			if err != nil {
				return err
			}
			opts.Namespace, opts.Progress = api.Namespace, progress(cmd)
			result, err := uninstall.Run(cmd.Context(), client, opts)
			return api.print(cmd, result, err)
		},
	}
	api.flags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&opts.DryRun, "dry-run", false, "list what would be removed")
	flags.BoolVar(&opts.Force, "force", false, "go ahead although pods could come to harm, or a node does not answer")
	flags.BoolVar(&opts.KeepNamespace, "keep-namespace", false, "leave the namespace, and what in it is not picket's")
	flags.DurationVar(&opts.Timeout, "timeout", 3*time.Minute, "how long to wait for the nodes, at each of two steps")
	return cmd
}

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
			return output.print(cmd, result, err)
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
