package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent/cli/internal/doctor"
)

func init() { register(groupInspect, doctorCommand) }

func doctorCommand() *cobra.Command {
	var machine doctor.Machine
	var cluster cluster
	var output output
	var local bool
	examine := func(ctx context.Context) (doctor.Report, error) {
		if local {
			return doctor.Local(ctx, machine), nil
		}
		client, err := cluster.client()
		if err != nil {
			return doctor.Report{}, err
		}
		return doctor.Cluster(ctx, client, cluster.target())
	}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Look for what would keep picket from working",
		Long: "Check agents, controllers, config, ports, keys, RBAC, runtime, cgroups, zones and\n" +
			"webhooks, and give each finding its fix.\n\nExits with 0 when there are warnings at most, 1 for a fault, and 2 when a check could\nnot be made.",
		Example: `  picket doctor
  picket doctor -o json
  sudo picket doctor --local    # on a node, with no API and even no agent`,
		Args:              exactArgs(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if machine.ConfigFile != "" && !local {
				return usageError(cmd, errors.New("--config goes with --local"))
			}
			if !filepath.IsAbs(machine.HostRoot) {
				return usageError(cmd, errors.New("--host-root must be an absolute path"))
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), inspectTimeout)
			defer cancel()
			report, err := examine(ctx)
			if err == nil {
				err = output.print(cmd, report)
			}
			if err == nil && report.Result == doctor.Unknown {
				return exitError{code: 2}
			}
			return exitWithVerdict(report.Result != doctor.Failed, err)
		},
	}
	output.flag(cmd)
	cluster.flags(cmd)
	localFlags(cmd, &local, &machine.Port)
	stateDirFlag(cmd, &machine.StateDir)
	cmd.Flags().StringVar(&machine.ConfigFile, "config", "", "config `file`, with --local (default: the last that the agent accepted)")
	cmd.Flags().StringVar(&machine.HostRoot, "host-root", "/", "`folder` under which the host's files are seen, with --local")
	return cmd
}
