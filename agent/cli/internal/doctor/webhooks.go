package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// webhookConfiguration is what validating and mutating ones have in common.
type webhookConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []webhook `json:"webhooks"`
}

func (c *webhookConfiguration) DeepCopyObject() runtime.Object { return kube.CopyJSON(c) }

type webhook struct {
	Name          string `json:"name"`
	FailurePolicy string `json:"failurePolicy"`
	ClientConfig  struct {
		URL string `json:"url"`
	} `json:"clientConfig"`
	Rules             []rule                `json:"rules"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	ObjectSelector    *metav1.LabelSelector `json:"objectSelector"`
	MatchConditions   []struct{}            `json:"matchConditions"`
}

var agentLabels = labels.Set{"app.kubernetes.io/name": "picket", "app.kubernetes.io/component": "agent"}

type rule struct {
	Operations []string `json:"operations"`
	APIGroups  []string `json:"apiGroups"`
	Resources  []string `json:"resources"`
	Scope      string   `json:"scope"`
}

func (p patient) webhooks(ctx context.Context, client *kube.Client) []Finding {
	f := findings{check: Webhooks}
	own := labels.Set{"kubernetes.io/metadata.name": p.Namespace}
	if namespace, err := client.Namespaces().Get(ctx, p.Namespace); err == nil {
		own = namespace.Labels
	} else if kube.Classify(err) != kube.NotFound {
		f.unread("read picket's namespace", err)
	}
	count := 0
	for _, name := range []string{"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"} {
		kind := kube.Kind{Group: "admissionregistration.k8s.io", Version: "v1", Name: name, Plural: strings.ToLower(name) + "s"}
		configurations, err := kube.Objects[webhookConfiguration](client, kind, "").List(ctx, metav1.ListOptions{})
		if err != nil {
			f.unread("list "+kind.Plural, err)
		}
		for _, c := range configurations {
			for _, hook := range c.Webhooks {
				count++
				hook.judge(&f, p.Namespace, own, p.Kubectl("", "edit "+strings.ToLower(name)+" "+table.Word(c.Name)))
			}
		}
	}
	if count == 0 {
		return f.or("There is no admission webhook.")
	}
	return f.or("Of %s, none that fails closed is in picket's way.", table.Count(count, "webhook"))
}

// judge objects to a webhook that fails closed on one of picket's writes. Its pods can be
// among those that a fence holds, and then wait for the very write that waits for them.
func (w webhook) judge(f *findings, namespace string, namespaceLabels labels.Set, edit string) {
	if w.FailurePolicy == "Ignore" {
		return
	}
	leaveOut := fmt.Sprintf("Leave %s out by its namespaceSelector, or set failurePolicy: Ignore: %s", namespace, edit)
	const leases = "coordination.k8s.io"
	anyState := slices.ContainsFunc([]core.State{core.Disarmed, core.Armed, core.Fenced, core.Revoked}, func(state core.State) bool {
		return selects(w.ObjectSelector, labels.Set{codec.StateLabel: string(state)})
	})
	onLeases := w.covers("UPDATE", leases, "leases", "Namespaced") || w.covers("CREATE", leases, "leases", "Namespaced")
	if onLeases && anyState && selects(w.NamespaceSelector, namespaceLabels) {
		result, unless := Failed, ""
		switch {
		case len(w.MatchConditions) > 0:
			result, unless = Warning, ", unless its matchConditions leave them out"
		case w.ClientConfig.URL != "":
			result = Warning // No fence holds a server outside the cluster.
		}
		f.add(result, leaveOut,
			"%s fails closed on picket's Leases%s. While it is down, no node can re-arm and no pod is released.", w.Name, unless)
		return
	}
	if w.covers("CREATE", "", "pods", "Namespaced") && selects(w.NamespaceSelector, namespaceLabels) && selects(w.ObjectSelector, agentLabels) {
		f.add(Warning, leaveOut, "%s fails closed on creating picket's pods. While it is down, no agent is replaced.", w.Name)
	}
	var blocked []string
	if w.covers("DELETE", "", "pods", "Namespaced") {
		blocked = append(blocked, "deleting pods")
	}
	if w.covers("UPDATE", "", "nodes", "Cluster") {
		blocked = append(blocked, "tainting Nodes")
	}
	if len(blocked) > 0 {
		f.add(Warning, "Run it on several nodes, or leave the service account picket-controller out by a matchCondition: "+edit,
			"%s fails closed on %s. While it is down, that waits.", w.Name, table.List(blocked, 2))
	}
}

func (w webhook) covers(operation, group, resource, scope string) bool {
	has := func(list []string, values ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(values, item) })
	}
	return slices.ContainsFunc(w.Rules, func(r rule) bool {
		// To the apiserver, "pods/*" matches pods themselves too.
		return has(r.Operations, operation) && has(r.APIGroups, group) && has(r.Resources, resource, resource+"/*", "*/*") && has([]string{r.Scope}, "", scope)
	})
}

// selects takes a selector that is absent, or cannot be parsed, to match.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err != nil || parsed.Matches(set)
}
