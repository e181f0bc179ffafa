// Package requests carries out requested fences. A request is an object that follows
// the external remediation contract of medik8s' NodeHealthCheck.
//
// The package only admits requests and reports on them. The node fences itself, and
// the release path revokes it as it would any node that has verified its fence.
package requests

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

var kind = kube.Kind{Group: "picket.dev", Version: "v1alpha1", Name: "FenceRequest", Plural: "fencerequests"}

// The annotations that NodeHealthCheck sets.
const (
	nodeNameAnnotation = "remediation.medik8s.io/node-name"
	timedOutAnnotation = "remediation.medik8s.io/nhc-timed-out"
)

// The types of condition. NodeHealthCheck knows the first two.
const (
	conditionProcessing = "Processing"
	conditionSucceeded  = "Succeeded"
	conditionRebooted   = "Rebooted"
)

// Request asks for the node of its name to be fenced, for as long as it exists.
type Request = kube.Object[Spec, Status]

// Spec is what is asked for beyond the fence.
type Spec struct {
	// RebootAfter is how long after its admission a request that still stands reboots the node.
	// It is parsed on use, so that one bad value cannot keep the whole list from being read.
	RebootAfter string `json:"rebootAfter,omitempty"`
}

// Status is how far a request has come.
type Status struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// DisarmedSince is set while the node has no armed agent.
	DisarmedSince *metav1.Time `json:"disarmedSince,omitempty"`
}

// API gives the requests of a namespace, or of all if it is empty.
func API(client *kube.Client, namespace string) kube.Resource[Request] {
	return kube.Objects[Request](client, kind, namespace)
}

// nodeOf allows for the generated names that NodeHealthCheck gives when it may use
// several templates of one kind.
func nodeOf(q *Request) string { return cmp.Or(q.Annotations[nodeNameAnnotation], q.Name) }

func timedOut(q *Request) bool {
	_, has := q.Annotations[timedOutAnnotation]
	return has
}

func succeeded(q *Request) bool {
	return meta.IsStatusConditionTrue(q.Status.Conditions, conditionSucceeded)
}

// live reports whether the request may have a slot. A failure is final, so that a
// request which its author has given up on cannot fence the node later.
func live(q *Request) bool {
	return q.DeletionTimestamp == nil && !meta.IsStatusConditionFalse(q.Status.Conditions, conditionSucceeded)
}

// Outcome is the content of a condition.
type Outcome struct {
	Status  metav1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
}

func outcomeOf(q *Request, condition string) Outcome {
	if c := meta.FindStatusCondition(q.Status.Conditions, condition); c != nil {
		return Outcome{c.Status, c.Reason, c.Message}
	}
	return Outcome{}
}
