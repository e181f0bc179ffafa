package standing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
)

// This file reads the cluster's admission webhooks: what each matches, and where it runs.

// Admission is what stands between picket's writes and the API's storage.
type Admission struct {
	// Count is that of all webhooks, and Webhooks has those that can hold picket up.
	Count    int
	Webhooks []Webhook
	// Unread lists the evidence that could not be had. Nothing is held against a node for lack of it.
	Unread []error
}

// webhookConfiguration is what validating and mutating ones have in common.
type webhookConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []hook `json:"webhooks"`
}

func (c *webhookConfiguration) DeepCopyObject() runtime.Object { return kube.CopyJSON(c) }

// hook is one webhook as it is configured.
type hook struct {
	Name           string `json:"name"`
	FailurePolicy  string `json:"failurePolicy"`
	TimeoutSeconds int    `json:"timeoutSeconds"`
	ClientConfig   struct {
		// Service is nil for a webhook that is called by URL.
		Service *serviceName `json:"service"`
	} `json:"clientConfig"`
	Rules             []rule                `json:"rules"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	ObjectSelector    *metav1.LabelSelector `json:"objectSelector"`
	MatchConditions   []struct{}            `json:"matchConditions"`
}

type serviceName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type rule struct {
	Operations []string `json:"operations"`
	APIGroups  []string `json:"apiGroups"`
	Resources  []string `json:"resources"`
	Scope      string   `json:"scope"`
}

// covers reports whether a rule matches the operation on a resource, such as pods or pods/status.
func (h hook) covers(operation, group, path string) bool {
	resource, subresource, _ := strings.Cut(path, "/")
	scope := "Namespaced"
	if resource == "nodes" {
		scope = "Cluster"
	}
	is := func(pattern, value string) bool { return pattern == "*" || pattern == value }
	has := func(patterns []string, value string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return is(pattern, value) })
	}
	// To the apiserver "pods/*" matches pods themselves too, and "*" no subresource.
	isResource := func(pattern string) bool {
		main, sub, _ := strings.Cut(pattern, "/")
		return is(main, resource) && is(sub, subresource)
	}
	return slices.ContainsFunc(h.Rules, func(r rule) bool {
		return has(r.Operations, operation) && has(r.APIGroups, group) && slices.ContainsFunc(r.Resources, isResource) && is(cmp.Or(r.Scope, "*"), scope)
	})
}

// selects takes a selector that is absent, or cannot be parsed, to match.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err != nil || parsed.Matches(set)
}

func selectsAll(selector *metav1.LabelSelector) bool {
	return selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0
}

// placement is where a webhook's ready endpoints are.
type placement struct {
	// nodes has each node once. outside means that an endpoint is on no node that is known.
	nodes   []core.NodeName
	outside bool
	// pods are behind its endpoints, ready or not.
	pods []core.PodUID
}

// fragile reports whether the webhook is down, or would be after the loss of one node.
func (p placement) fragile() bool { return !p.outside && len(p.nodes) <= 1 }

// surveyor looks up, once each, only what a judgement turns out to need.
type surveyor struct {
	client *kube.Client
	// own is picket's namespace.
	own        string
	nodes      []*corev1.Node
	namespaces map[string]labels.Set
	placements map[serviceName]placement
	// pods has the pods of each node, and under the empty name those of all.
	pods   map[core.NodeName][]*corev1.Pod
	unread []error
}

func newSurveyor(client *kube.Client, namespace string, nodes []*corev1.Node) *surveyor {
	return &surveyor{client: client, own: namespace, nodes: nodes, placements: map[serviceName]placement{}, pods: map[core.NodeName][]*corev1.Pod{}}
}

func readAdmission(ctx context.Context, client *kube.Client, namespace string, nodes []*corev1.Node) (a Admission) {
	s := newSurveyor(client, namespace, nodes)
	s.eachHook(ctx, func(kind, configuration string, h hook) {
		a.Count++
		for _, w := range s.judge(ctx, h) {
			w.Name, w.Kind, w.Configuration = h.Name, kind, configuration
			a.Webhooks = append(a.Webhooks, w)
		}
	})
	a.Unread = s.unread
	return a
}

// NeededPods lists the pods that serve a webhook which fails closed on the writes of a release.
// With an error, it still returns those that it found.
func NeededPods(ctx context.Context, client *kube.Client, namespace string) (needed []core.PodUID, err error) {
	s := newSurveyor(client, namespace, nil)
	s.eachHook(ctx, func(_, _ string, h hook) {
		if m := s.match(ctx, h); h.FailurePolicy != "Ignore" && m.holdsUpRelease() {
			needed = append(needed, s.place(ctx, h).pods...)
		}
	})
	return needed, errors.Join(s.unread...)
}

func (s *surveyor) eachHook(ctx context.Context, do func(kind, configuration string, h hook)) {
	for _, name := range []string{"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"} {
		kind := kube.Kind{Group: "admissionregistration.k8s.io", Version: "v1", Name: name, Plural: strings.ToLower(name) + "s"}
		configurations, err := kube.Objects[webhookConfiguration](s.client, kind, "").List(ctx, metav1.ListOptions{})
		s.note("list "+kind.Plural, err)
		for _, c := range configurations {
			for _, h := range c.Webhooks {
				do(name, c.Name, h)
			}
		}
	}
}

func (s *surveyor) note(what string, err error) {
	if err != nil {
		s.unread = append(s.unread, fmt.Errorf("%s: %w", what, err))
	}
}

// inNamespace reports whether the webhook selects a namespace. If their labels cannot be read, a
// webhook that goes by labels is taken not to.
func (s *surveyor) inNamespace(ctx context.Context, h hook, name string) bool {
	if selectsAll(h.NamespaceSelector) {
		return true
	}
	if s.namespaces == nil {
		all, err := s.client.Namespaces().List(ctx, metav1.ListOptions{})
		s.note("list namespaces", err)
		s.namespaces = map[string]labels.Set{}
		if err == nil {
			// Before an install, this is the only label that picket's namespace is sure to get.
			s.namespaces[s.own] = labels.Set{corev1.LabelMetadataName: s.own}
		}
		for _, namespace := range all {
			s.namespaces[namespace.Name] = namespace.Labels
		}
	}
	set, known := s.namespaces[name]
	return known && selects(h.NamespaceSelector, set)
}

func (s *surveyor) place(ctx context.Context, h hook) placement {
	service := h.ClientConfig.Service
	if service == nil {
		return placement{outside: true}
	}
	p, known := s.placements[*service]
	if !known {
		var err error
		if p, err = s.readPlacement(ctx, *service); err != nil {
			s.note(fmt.Sprintf("find the endpoints of %s/%s", service.Namespace, service.Name), err)
			p = placement{outside: true}
		}
		s.placements[*service] = p
	}
	return p
}

func (s *surveyor) readPlacement(ctx context.Context, name serviceName) (p placement, err error) {
	all, err := s.client.EndpointSlices(name.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + name.Name})
	if err != nil {
		return p, err
	}
	if len(all) == 0 {
		// A Service that is only a DNS name has no endpoints, and needs none.
		kind := kube.Kind{Version: "v1", Name: "Service", Plural: "services"}
		service, err := kube.Objects[kube.Object[corev1.ServiceSpec, struct{}]](s.client, kind, name.Namespace).Find(ctx, name.Name)
		return placement{outside: service != nil && service.Spec.Type == corev1.ServiceTypeExternalName}, err
	}
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			if e.TargetRef != nil {
				p.pods = append(p.pods, core.PodUID(e.TargetRef.UID))
			}
			switch {
			case e.Conditions.Ready != nil && !*e.Conditions.Ready:
			case e.NodeName == nil:
				p.outside = true
			case !slices.Contains(p.nodes, core.NodeName(*e.NodeName)):
				p.nodes = append(p.nodes, core.NodeName(*e.NodeName))
			}
		}
	}
	return p, nil
}

// podsOn lists the pods of a node, or of all if the name is empty.
func (s *surveyor) podsOn(ctx context.Context, node core.NodeName) []*corev1.Pod {
	bound, known := s.pods[node]
	if !known {
		var options metav1.ListOptions
		if node != "" {
			options = pods.On(node)
		}
		var err error
		bound, err = s.client.Pods(metav1.NamespaceAll).List(ctx, options)
		s.note("list pods", err)
		s.pods[node] = bound
	}
	return bound
}
