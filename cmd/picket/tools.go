package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent"
	"github.com/picket-dev/picket/agent/status"
)

func statusCommand() *cobra.Command {
	var opts status.Options
	var output string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether every node is protected",
		Long:  "Say whether every node is protected, and if not, why not.\n\nExits with 0 when every node is protected, 1 when not, and 2 when that is unknown.",
		Example: `  picket status
  picket status -o json
  picket status --local     # on a node, with no API`,
		Args: exactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.JSON = strings.EqualFold(output, "json"); !opts.JSON && !strings.EqualFold(output, "table") {
				return usageError(cmd, fmt.Errorf("unknown output format %q: use table or json", output))
			}
			switch protected, err := status.Print(cmd.Context(), cmd.OutOrStdout(), opts); {
			case err != nil:
				return exitError{code: 2, err: err}
			case !protected:
				return exitError{code: 1}
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "table", "`format`: table or json")
	cmd.Flags().BoolVar(&opts.Local, "local", false, "ask this machine's agent, not the API")
	cmd.Flags().Uint16Var(&opts.Port, "port", 0, "the agent's metricsPort, with --local (default 9958)")
	clusterFlags(cmd, &opts.Kubeconfig, &opts.Namespace)
	return cmd
}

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
