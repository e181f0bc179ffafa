package disruption

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/config"
)

// Check gives the verdict that a request for the node would get now. It takes no slot.
func Check(ctx context.Context, client *kube.Client, namespace string, policy config.Requests, name string) Verdict {
	ledger, err := ReadLedger(ctx, client, namespace)
	if err != nil {
		return Undecided(err)
	}
	nodes, err := ListNodes(ctx, client)
	if err != nil {
		return Undecided(err)
	}
	i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == name })
	if i < 0 {
		return Undecided(fmt.Errorf("there is no node %q", name))
	}
	return Budget{Policy: policy, Slots: ledger.Slots, Nodes: nodes}.Judge(nodes[i], Ask(ctx, client, namespace))
}

// ListNodes reads what a Budget needs of every Node. Whole Nodes could take the memory
// of the process that releases pods.
func ListNodes(ctx context.Context, client *kube.Client) ([]*corev1.Node, error) {
	nodes, err := client.Nodes().ListTrimmed(ctx, trim)
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	return nodes, nil
}

func trim(node *corev1.Node) {
	*node = corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, Labels: node.Labels},
		Spec:       corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status:     corev1.NodeStatus{Conditions: node.Status.Conditions},
	}
}

// configMap holds the config of an install from the chart or the manifest.
const configMap, configKey = "picket", "config.yaml"

// ReadPolicy returns the controller's settings, from the file or else from the cluster.
func ReadPolicy(ctx context.Context, client *kube.Client, namespace, file string) (config.Requests, error) {
	if file != "" {
		cfg, err := config.Load(file)
		return cfg.Requests, err
	}
	object, err := client.ConfigMaps(namespace).Get(ctx, configMap)
	if kube.Classify(err) == kube.NotFound {
		return config.Requests{}, fmt.Errorf("there is no ConfigMap %s/%s: name the controller's file with --config", namespace, configMap)
	}
	var cfg config.Config
	if err == nil {
		cfg, err = config.Parse([]byte(object.Data[configKey]))
	}
	if err != nil {
		return config.Requests{}, fmt.Errorf("reading the ConfigMap %s/%s: %w", namespace, configMap, err)
	}
	return cfg.Requests, nil
}
