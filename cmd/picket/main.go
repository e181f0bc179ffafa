// Command picket makes a Kubernetes node that is cut off stop its own pods, so
// that they can be replaced within seconds and never run twice.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent"
)

const defaultNamespace = "picket-system"

// exitError ends the program with a code of its own, and with no message if err is nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err == nil {
		return
	}
	exit := exitError{code: 1, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "picket:", exit.err)
	}
	os.Exit(exit.code)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "picket",
		Short:         "Self-fencing for Kubernetes nodes",
		Long:          "picket makes a node that is cut off stop its own pods, so that they can be\nreplaced within seconds and never run twice.",
		Version:       agent.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(agentCommand(), guardCommand(), controllerCommand(), statusCommand(), configCommand())
	return root
}

// usageError exits with 2, so that a typo cannot be taken for a verdict.
func usageError(cmd *cobra.Command, err error) error {
	return exitError{code: 2, err: fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())}
}

func exactArgs(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := cobra.ExactArgs(n)(cmd, args); err != nil {
			return usageError(cmd, err)
		}
		return nil
	}
}

// clusterFlags are shared by every command that talks to the API.
func clusterFlags(cmd *cobra.Command, kubeconfig, namespace *string) {
	cmd.Flags().StringVar(kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, the pod's service account, or ~/.kube/config)")
	cmd.Flags().StringVarP(namespace, "namespace", "n", defaultNamespace, "picket's own namespace")
}
