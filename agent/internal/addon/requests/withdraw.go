package requests

import (
	"context"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/table"
)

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
