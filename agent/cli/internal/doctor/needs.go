package doctor

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
)

// Names from the chart. A test holds this file to the manifest.
const (
	agentAccount      = "picket-agent"
	controllerAccount = "picket-controller"
	ledgerName        = "picket-disruptions"
	policyName        = "picket-agent-leases"
)

var policyKinds = []kube.Kind{
	{Group: "admissionregistration.k8s.io", Version: "v1", Name: "ValidatingAdmissionPolicy", Plural: "validatingadmissionpolicies"},
	{Group: "admissionregistration.k8s.io", Version: "v1", Name: "ValidatingAdmissionPolicyBinding", Plural: "validatingadmissionpolicybindings"},
}

// need is a request that a part of picket must be allowed.
type need struct {
	account string
	access
}

// needs lists the rights that the chart gives the agent and the controller.
func needs(namespace, secret string, requests bool) (all []need) {
	add := func(account, verbs string, a access) {
		for a.Verb = range strings.FieldsSeq(verbs) {
			all = append(all, need{account, a})
		}
	}
	leases := access{Group: "coordination.k8s.io", Resource: "leases", Namespace: namespace}
	keys := access{Resource: "secrets", Namespace: namespace, Name: secret}
	for _, account := range []string{agentAccount, controllerAccount} {
		add(account, "get list watch create update", leases)
		add(account, "list watch", access{Resource: "nodes"})
		add(account, "list watch", keys)
		add(account, "list watch", access{Group: "discovery.k8s.io", Resource: "endpointslices", Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
		add(account, "create", access{Resource: "events", Namespace: metav1.NamespaceDefault})
	}
	add(agentAccount, "get", access{Group: leases.Group, Resource: leases.Resource, Namespace: corev1.NamespaceNodeLease})
	add(agentAccount, "list watch", access{Resource: "pods"})
	add(agentAccount, "list watch", access{Resource: "namespaces"})
	add(agentAccount, "list watch", access{Resource: "configmaps", Namespace: namespace, Name: suspension.ConfigMap})
	add(agentAccount, "get", access{Group: "apps", Resource: "daemonsets", Namespace: namespace, Name: "picket-agent"})
	add(controllerAccount, "update", keys)
	add(controllerAccount, "get patch", access{Resource: "nodes"})
	add(controllerAccount, "patch", access{Resource: "nodes", Subresource: "status"})
	add(controllerAccount, "list delete", access{Resource: "pods"})
	add(controllerAccount, "patch", access{Resource: "pods", Subresource: "status"})
	add(controllerAccount, "get list", access{Resource: "namespaces"})
	add(controllerAccount, "get", access{Resource: "persistentvolumeclaims"})
	add(controllerAccount, "get", access{Resource: "persistentvolumes"})
	add(controllerAccount, "get", access{Group: "storage.k8s.io", Resource: "csidrivers"})
	if requests {
		ledger := access{Resource: "configmaps", Namespace: namespace, Name: ledgerName}
		add(agentAccount, "get", ledger)
		add(controllerAccount, "get update", ledger)
		add(controllerAccount, "get list watch", access{Group: "picket.dev", Resource: "fencerequests"})
		add(controllerAccount, "update", access{Group: "picket.dev", Resource: "fencerequests", Subresource: "status"})
	}
	return all
}
