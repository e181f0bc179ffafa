package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent"
	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

const completionTimeout = 3 * time.Second

// clusterFlags are shared by every command that talks to the API.
func clusterFlags(cmd *cobra.Command, kubeconfig, namespace *string) {
	cmd.Flags().StringVar(kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, the pod's service account, or ~/.kube/config)")
	cmd.Flags().StringVarP(namespace, "namespace", "n", suggest.DefaultNamespace, "picket's own namespace")
}

func daemonFlags(cmd *cobra.Command, config *string, level *slog.Level) {
	cmd.Flags().StringVar(config, "config", "", "config `file` (default: the default settings)")
	cmd.Flags().TextVar(level, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
}

func gossipSecretFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "gossip-secret", gossipkey.SecretName, "`name` of the Secret with the gossip keys")
}

// cluster is where an operator's command finds picket.
type cluster struct{ suggest.Target }

func (c *cluster) flags(cmd *cobra.Command) {
	clusterFlags(cmd, &c.Kubeconfig, &c.Namespace)
	cmd.Flags().StringVar(&c.Context, "context", "", "`name` of the kubeconfig's context (default: the current one)")
}

func (c *cluster) client() (*kube.Client, error) {
	return kube.New(kube.Options{Kubeconfig: c.Kubeconfig, Context: c.Context, UserAgent: "picket/" + agent.Version, Logger: slog.New(slog.DiscardHandler)})
}

// ask calls f with a client of the cluster, and gives it until the limit to answer.
func ask[R any](cmd *cobra.Command, c cluster, limit time.Duration, f func(context.Context, *kube.Client) (R, error)) (answer R, err error) {
	client, err := c.client()
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), limit)
	defer cancel()
	return f(ctx, client)
}

// completeNodes is the shell completion of a command whose argument is a node.
func (c *cluster) completeNodes(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	client, err := c.client()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	nodes, _ := client.Nodes().List(ctx, metav1.ListOptions{}) // With no API there is nothing to offer.
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// output is the flag -o.
type output struct{ json bool }

func (o *output) flag(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "`format`: table or json")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

func (*output) Type() string { return "format" }

func (o *output) String() string {
	if o.json {
		return "json"
	}
	return "table"
}

func (o *output) Set(format string) error {
	if o.json = strings.EqualFold(format, "json"); !o.json && !strings.EqualFold(format, "table") {
		return fmt.Errorf("unknown output format %q: use table or json", format)
	}
	return nil
}

// result is what a command has to say. Its exported fields are its JSON.
type result interface {
	// Print writes it for people.
	Print(io.Writer) error
}

// print writes the result, unless err says that the command has failed to get one.
func (o *output) print(cmd *cobra.Command, r result, err error) error {
	if err != nil {
		return err
	}
	if !o.json {
		return r.Print(cmd.OutOrStdout())
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// apiFlags are those of a command that asks the cluster and prints a result.
type apiFlags struct {
	cluster
	output
}

func (a *apiFlags) flags(cmd *cobra.Command) {
	a.cluster.flags(cmd)
	a.flag(cmd)
}

func localFlags(cmd *cobra.Command, local *bool, port *uint16) {
	cmd.Flags().BoolVar(local, "local", false, "look at this machine, and ask no API")
	cmd.Flags().Uint16Var(port, "port", 0, "the agent's metricsPort, with --local (default 9958)")
}

func stateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", "/var/lib/picket", "the agent's state `folder`, with --local")
}
