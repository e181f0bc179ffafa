// Package uninstall takes picket out of a cluster, in the order that leaves least
// to chance: agents while they can still disarm, then the controllers, their
// rights, and last what they put on Nodes. Any step may be run again.
package uninstall

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	poll = 500 * time.Millisecond
	// requestTime is what the requests may take, beside the two waits.
	requestTime = 5 * time.Minute
)

// Options says what to remove.
type Options struct {
	Namespace string
	// Force goes ahead where pods could come to harm, or a node does not answer.
	Force, DryRun, KeepNamespace bool
	// Timeout bounds each wait for the nodes.
	Timeout time.Duration
	// Progress is told of each step.
	Progress func(string)
}

// Result says what was removed, or in a dry run would be.
type Result struct {
	Version int      `json:"version"`
	DryRun  bool     `json:"dryRun"`
	Deleted []string `json:"deleted"`
	Cleared []string `json:"clearedNodes"`
	// Notes say what is left to do.
	Notes []string `json:"notes"`
}

// Print writes the result for people.
func (r Result) Print(w io.Writer) error {
	var page table.Page
	switch {
	case len(r.Deleted)+len(r.Cleared) == 0:
		page.Line("Nothing of picket's was found.")
	case r.DryRun:
		page.Line("Nothing was changed. picket uninstall would:")
		for _, name := range r.Deleted {
			page.Line("  delete the %s", name)
		}
		for _, name := range r.Cleared {
			page.Line("  clear the Node %s", name)
		}
	default:
		page.Line("picket is removed. Objects deleted: %d. Nodes cleared of its marks: %d.", len(r.Deleted), len(r.Cleared))
	}
	for _, note := range r.Notes {
		page.Line("%s", note)
	}
	return page.Print(w)
}

type removal struct {
	Options
	client *kube.Client
	result Result
	// release is Helm's name for the install, if it has one.
	release string
	// kept has the records that must stay, and the pod that each holds.
	kept map[string]string
}

func (r *removal) note(format string, args ...any) {
	r.result.Notes = append(r.result.Notes, fmt.Sprintf(format, args...))
}

// Run removes picket.
func Run(ctx context.Context, client *kube.Client, opts Options) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*opts.Timeout+requestTime)
	defer cancel()
	r := &removal{Options: opts, client: client, result: Result{Version: 1, DryRun: opts.DryRun, Deleted: []string{}, Cleared: []string{}, Notes: []string{}}}
	for _, step := range []func(context.Context) error{r.check, r.stop, r.removeBanned, r.removeRest, r.finishEvictions, r.removeNamespace} {
		if err := step(ctx); err != nil {
			return r.result, err
		}
	}
	return r.result, nil
}

func names(nodes []string) string { return table.Plain(strings.Join(nodes, ", ")) }

func (r *removal) stop(ctx context.Context) error {
	if err := r.remove(ctx, agents); err != nil {
		return err
	}
	if err := r.await(ctx, "disarm", func(s survey) []string { return s.nodes(s.armed) }); err != nil {
		return err
	}
	if err := r.remove(ctx, controllers); err != nil {
		return err
	}
	return r.await(ctx, "end picket's pods", survey.running)
}

func (r *removal) await(ctx context.Context, what string, late func(survey) []string) error {
	if r.DryRun {
		return nil
	}
	for end, told := time.Now().Add(r.Timeout), false; ; told = true {
		s, err := r.survey(ctx)
		nodes := late(s)
		switch over := time.Now().After(end); {
		case err != nil && (over || kube.Classify(err) == kube.Refused):
			return err
		case err == nil && len(nodes) == 0:
			return nil
		case over && r.Force:
			r.note("These nodes did not %s: %s. Run picket cleanup --local on each.", what, names(nodes))
			return nil
		case over:
			return fmt.Errorf("these nodes did not %s within %s: %s. Run this again to carry on, or use --force", what, r.Timeout, names(nodes))
		case !told:
			r.Progress("Waiting for the nodes to " + what + ".")
		}
		if !clock.Sleep(ctx, poll) {
			return ctx.Err()
		}
	}
}

// removeBanned finishes what a controller began. These pods would stay held for as long as they exist.
func (r *removal) removeBanned(ctx context.Context) error {
	s, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if nodes := s.nodes(held); len(nodes) > 0 {
		r.note("Last seen fenced: %s. A fenced node keeps its pods stopped until you run picket cleanup --local --force on it.", names(nodes))
	}
	if seals := s.seals(); seals != "" {
		r.note("These volumes stay sealed: %s.", seals)
	}
	for _, lease := range s.leases {
		uids := banned(lease)
		if len(uids) == 0 {
			continue
		}
		bound, err := r.client.Pods("").List(ctx, pods.On(lease.Node))
		if err != nil {
			return fmt.Errorf("list the pods of %s: %w", lease.Node, err)
		}
		for _, pod := range bound {
			// A pod that nothing would recreate is not picket's to delete.
			if slices.Contains(uids, core.PodUID(pod.UID)) && len(pod.OwnerReferences) > 0 {
				if err := r.delete(ctx, podKind, pod.ObjectMeta); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// removeRest clears the Nodes and Leases once nothing has the right to write them again.
func (r *removal) removeRest(ctx context.Context) (err error) {
	if err := r.remove(ctx, rest); err != nil {
		return err
	}
	if err := r.clearNodes(ctx); err != nil {
		return err
	}
	if r.kept, err = r.owed(ctx); err != nil {
		return err
	}
	for _, record := range slices.Sorted(maps.Keys(r.kept)) {
		r.note("The ConfigMap %s stays: it holds the only copy of the pod %s, under resubmit.", record, r.kept[record])
	}
	return r.remove(ctx, records)
}
