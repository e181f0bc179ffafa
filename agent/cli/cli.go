// Package cli is picket's command line: flags and wiring, one file to a command.
// It lives beside the agent so that the commands' workings need not be exported.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/picket-dev/picket/agent"
	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/table"
)

// exitError ends the program with a code of its own, and with no message if err is nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

// Main runs the command that os.Args names, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	// A closed pipe is then an error of the write, and cannot end a command halfway.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	root := rootCommand()
	// kubectl runs a program of this name to complete a plugin's arguments.
	if filepath.Base(os.Args[0]) == "kubectl_complete-picket" {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	return execute(ctx, root)
}

// execute runs a command, reports its error, and returns its exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit := exitError{code: 1, err: err}
	// The root runs nothing itself, so its error is a command that does not exist.
	if !errors.As(err, &exit) && cmd == root {
		exit.code = 2
	}
	if exit.err != nil {
		// An error may quote the cluster. None of its lines can pass for another message.
		prefix := "picket: "
		for line := range strings.Lines(exit.err.Error()) {
			if line = strings.TrimRight(table.Plain(line), " "); line != "" {
				root.PrintErrln(prefix + line)
				prefix = "  "
			}
		}
	}
	return exit.code
}

// group is a heading in the help.
type group string

const (
	groupInspect group = "Inspect:"
	groupOperate group = "Operate:"
	groupSetUp   group = "Set up and remove:"
	groupDaemons group = "Run a part of picket:"
)

var commands = map[group][]func() *cobra.Command{}

// register adds commands. Each file calls it from its init.
func register(g group, build ...func() *cobra.Command) { commands[g] = append(commands[g], build...) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "picket",
		Short:         "Self-fencing for Kubernetes nodes",
		Long:          "picket makes a node that is cut off stop its own pods, so that they can be\nreplaced within seconds and never run twice.",
		Version:       agent.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: suggest.Program()},
		Example: `  picket status
  picket explain node-1
  source <(picket completion bash)`,
	}
	root.SetFlagErrorFunc(usageError)
	for _, g := range []group{groupInspect, groupOperate, groupSetUp, groupDaemons} {
		root.AddGroup(&cobra.Group{ID: string(g), Title: string(g)})
		for _, build := range commands[g] {
			cmd := build()
			cmd.GroupID = string(g)
			root.AddCommand(cmd)
		}
	}
	return root
}

// usageError exits with 2, so that a typo cannot be taken for a verdict.
func usageError(cmd *cobra.Command, err error) error {
	return exitError{code: 2, err: fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())}
}

func exactArgs(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return usageError(cmd, fmt.Errorf("got %s, and the usage is: %s", table.Count(len(args), "argument"), cmd.UseLine()))
		}
		return nil
	}
}
