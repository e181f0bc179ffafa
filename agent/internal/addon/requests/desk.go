package requests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	outputVersion = 1
	callTimeout   = 15 * time.Second
)

// Desk is where an operator makes and withdraws requests.
type Desk struct {
	Client    *kube.Client
	Namespace string
}

// Receipt is the output of `picket fence`.
type Receipt struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Created is false when the request was there already.
	Created   bool    `json:"created"`
	Succeeded Outcome `json:"succeeded"`
	Rebooted  Outcome `json:"rebooted,omitzero"`

	uid types.UID
}

func (r *Receipt) read(q *Request) {
	r.uid, r.Succeeded, r.Rebooted = q.UID, outcomeOf(q, conditionSucceeded), outcomeOf(q, conditionRebooted)
	if r.Succeeded.Status == "" {
		r.Succeeded = working("New", "No controller has looked at the request yet")
	}
}

// Fence makes the node's request, or finds it. A spec that is not empty replaces the one that it has.
func (d Desk) Fence(ctx context.Context, node string, spec Spec) (Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	receipt := Receipt{Version: outputVersion, Node: node}
	api := API(d.Client, d.Namespace)
	if err := d.findNode(ctx, node); err != nil {
		return receipt, err
	}
	q, err := api.Create(ctx, &Request{
		TypeMeta:   metav1.TypeMeta{APIVersion: kind.Group + "/" + kind.Version, Kind: kind.Name},
		ObjectMeta: metav1.ObjectMeta{Name: node, Namespace: d.Namespace}, Spec: spec,
	})
	switch kube.Classify(err) {
	case kube.OK:
		receipt.Created = true
	case kube.NotFound:
		return receipt, fmt.Errorf("is picket installed in %s, with requested fences? %w", d.Namespace, err)
	case kube.Conflict:
		q, err = d.amend(ctx, api, node, spec)
	}
	if err != nil {
		return receipt, fmt.Errorf("requesting the fence: %w", err)
	}
	receipt.read(q)
	return receipt, nil
}

func (d Desk) findNode(ctx context.Context, node string) error {
	_, err := d.Client.Nodes().Get(ctx, node)
	if kube.Classify(err) == kube.NotFound {
		return fmt.Errorf("there is no node %q", node)
	}
	return err
}

func (Desk) amend(ctx context.Context, api kube.Resource[Request], node string, spec Spec) (*Request, error) {
	q, err := api.Get(ctx, node)
	switch {
	case err != nil:
		return nil, err
	case nodeOf(q) != node:
		return nil, fmt.Errorf("a request of that name exists, for the node %q", nodeOf(q))
	case q.DeletionTimestamp != nil:
		return nil, errors.New("its last request is still being deleted")
	case spec == Spec{} || spec == q.Spec:
		return q, nil
	}
	patch, err := json.Marshal(map[string]Spec{"spec": spec})
	if err != nil {
		return nil, err
	}
	return api.Patch(ctx, node, types.MergePatchType, patch)
}

// Await follows the request until it has succeeded or failed, or until ctx ends. It calls
// progress on each change before that.
func (d Desk) Await(ctx context.Context, receipt *Receipt, progress func(Outcome)) error {
	api := API(d.Client, d.Namespace)
	for receipt.Succeeded.Status == metav1.ConditionUnknown && clock.Sleep(ctx, busyPause) {
		switch q, err := api.Get(ctx, receipt.Node); {
		case kube.Classify(err) == kube.Failed:
		case kube.Classify(err) == kube.NotFound, err == nil && q.UID != receipt.uid:
			receipt.Succeeded = failed("Withdrawn", "The request was deleted")
		case err != nil:
			return fmt.Errorf("following the request: %w", err)
		default:
			before := receipt.Succeeded
			if receipt.read(q); receipt.Succeeded != before && receipt.Succeeded.Status == metav1.ConditionUnknown {
				progress(receipt.Succeeded)
			}
		}
	}
	return nil
}

// Print writes the receipt for people.
func (r Receipt) Print(w io.Writer) error {
	var p table.Page
	node := table.Word(r.Node)
	switch o := r.Succeeded; o.Status {
	case metav1.ConditionTrue:
		p.Line("%s is fenced, and its pods are released.", r.Node)
		p.Line("Readmit it with: picket unfence %s", node)
	case metav1.ConditionFalse:
		p.Line("The request for %s has failed (%s). %s.", r.Node, o.Reason, o.Message)
		p.Line("Before another try, clear it with: picket unfence %s", node)
	default:
		p.Line("A fence is requested for %s. %s.", r.Node, o.Message)
		p.Line("Follow it with: picket fence %s --wait", node)
	}
	if r.Rebooted.Status != "" {
		p.Line("%s.", r.Rebooted.Message)
	}
	return p.Print(w)
}

// Withdrawal is the output of `picket unfence`.
type Withdrawal struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Deleted names the requests, and Owners whatever made them and may make them again.
	Deleted []string `json:"deleted"`
	Owners  []string `json:"owners,omitempty"`
}

// Unfence deletes every request for the node.
func (d Desk) Unfence(ctx context.Context, node string) (Withdrawal, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w := Withdrawal{Version: outputVersion, Node: node, Deleted: []string{}}
	api := API(d.Client, d.Namespace)
	all, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return w, fmt.Errorf("listing requests: %w", err)
	}
	for _, q := range all {
		if nodeOf(q) != node {
			continue
		}
		err := api.Delete(ctx, q.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(q.UID))})
		if kube.Ignore(err, kube.NotFound) != nil {
			return w, fmt.Errorf("deleting the request %s: %w", q.Name, err)
		}
		w.Deleted = append(w.Deleted, q.Name)
		for _, owner := range q.OwnerReferences {
			w.Owners = append(w.Owners, owner.Kind+"/"+owner.Name)
		}
	}
	if len(w.Deleted) == 0 {
		// A misspelt name must not pass for a node that is free.
		return w, d.findNode(ctx, node)
	}
	return w, nil
}

// Print writes the withdrawal for people.
func (w Withdrawal) Print(out io.Writer) error {
	var p table.Page
	if len(w.Deleted) == 0 {
		p.Line("No fence is requested for %s.", w.Node)
	} else {
		p.Line("Withdrew the request for %s. The node is readmitted once it is stable.", w.Node)
	}
	for _, owner := range w.Owners {
		p.Line("%s made it, and will make another while it finds the node unhealthy.", owner)
	}
	return p.Print(out)
}

// Pending returns how far a request has come that may yet fence the node, or nil if
// there is none. A cluster that does not know the kind has none.
func Pending(ctx context.Context, client *kube.Client, namespace string, node core.NodeName) (*Outcome, error) {
	all, err := API(client, namespace).List(ctx, metav1.ListOptions{})
	for _, q := range all {
		if nodeOf(q) == string(node) && live(q) && !succeeded(q) {
			return new(outcomeOf(q, conditionSucceeded)), nil
		}
	}
	return nil, kube.Ignore(err, kube.NotFound)
}
