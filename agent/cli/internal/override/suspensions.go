// Package override is how an operator overrules picket: by keeping nodes disarmed,
// and by releasing a node on their word that it is powered off.
package override

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// Cluster is one install of picket.
type Cluster struct {
	Client    *kube.Client
	Namespace string
}

// Suspend asks that the target be disarmed, and does not wait for it. It returns what it has stored.
func (c Cluster) Suspend(ctx context.Context, target suspension.Target, asked codec.Suspension) (suspension.Set, error) {
	return c.edit(ctx, false, func(s *suspension.Set) { s.Suspend(target, asked) })
}

// Lift takes back Suspend. For All it takes back every suspension.
func (c Cluster) Lift(ctx context.Context, target suspension.Target) (suspension.Set, error) {
	return c.edit(ctx, target == suspension.All, func(s *suspension.Set) { s.Lift(target) })
}

// edit writes conditionally, so two operators lose none of each other's changes.
// Only with reset does it write over what it cannot read.
func (c Cluster) edit(ctx context.Context, reset bool, change func(*suspension.Set)) (suspension.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api := c.Client.ConfigMaps(c.Namespace)
	for {
		object, err := api.Get(ctx, suspension.ConfigMap)
		if outcome := kube.Classify(err); outcome != kube.OK && outcome != kube.NotFound {
			return suspension.Set{}, fmt.Errorf("reading the ConfigMap %s: %w", suspension.ConfigMap, err)
		}
		s, err := suspension.Read(object)
		if err != nil && !reset {
			return suspension.Set{}, err
		}
		write := api.Update
		if object == nil {
			object, write = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: suspension.ConfigMap}}, api.Create
		}
		s.Prune(time.Now())
		change(&s)
		text, err := codec.EncodeSuspensions(codec.Suspensions(s))
		if err != nil {
			return suspension.Set{}, err
		}
		object.Data = map[string]string{suspension.Key: text}
		switch _, err = write(ctx, object); kube.Classify(err) {
		case kube.OK:
			return s, nil
		case kube.Conflict:
		default:
			return suspension.Set{}, writeError("writing the ConfigMap "+suspension.ConfigMap, err)
		}
	}
}

const requestTimeout = 15 * time.Second

// writeError words the failure of a write, and says so if its outcome is unknown.
func writeError(what string, err error) error {
	if kube.Classify(err) == kube.Failed {
		return fmt.Errorf("%s: %w\nthe write may have committed all the same; the command is safe to run again", what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}

const (
	outputVersion = 1
	pollPause     = 250 * time.Millisecond
)

// Confirmation is the output of `picket disarm` and `picket arm`.
type Confirmation struct {
	Version int `json:"version"`
	// Want is armed or disarmed.
	Want core.State `json:"want"`
	// Until is when a suspension ends by itself.
	Until     time.Time `json:"until,omitzero"`
	Confirmed bool      `json:"confirmed"`
	Nodes     []Answer  `json:"nodes"`
}

// Answer is what one node's Lease shows.
type Answer struct {
	Name      core.NodeName `json:"name"`
	Confirmed bool          `json:"confirmed"`
	State     core.State    `json:"state,omitempty"`
	Reason    core.Reason   `json:"reason,omitempty"`
	// Detail says for people why it has not confirmed.
	Detail string `json:"detail,omitempty"`
}

// Check refuses a target that no agent answers for, such as a misspelt name. A Node
// with no Lease passes, so that it can be disarmed before its agent starts.
func (c Cluster) Check(ctx context.Context, target suspension.Target) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases, err := c.Client.Leases(c.Namespace).List(ctx, metav1.ListOptions{LabelSelector: codec.StateLabel, Limit: 1})
	switch {
	case err != nil:
		return fmt.Errorf("listing Leases: %w", err)
	case len(leases) == 0:
		return fmt.Errorf("no agent has a Lease in the namespace %s: is picket installed there?", c.Namespace)
	case target == suspension.All:
		return nil
	}
	if _, err = c.Client.Nodes().Get(ctx, string(target)); kube.Classify(err) == kube.NotFound {
		return fmt.Errorf("there is no node %q", target)
	}
	return err
}

// Await waits until the target's Leases show the state, or the timeout has passed.
// It looks once even with no time. asked is what has been stored.
func (c Cluster) Await(ctx context.Context, target suspension.Target, want core.State, asked suspension.Set, timeout time.Duration) (Confirmation, error) {
	selector := metav1.ListOptions{LabelSelector: codec.StateLabel}
	if target != suspension.All {
		selector.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, string(target)).String()
	}
	for end := time.Now().Add(timeout); ; {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		leases, err := c.Client.Leases(c.Namespace).List(request, selector)
		cancel()
		result := confirm(target, want, asked, leases)
		// A long list is asked for less often.
		pause := pollPause + time.Duration(len(leases))*time.Millisecond
		if done := err == nil && result.Confirmed; done || !time.Now().Before(end) || !clock.Sleep(ctx, pause) {
			if err != nil {
				err = fmt.Errorf("the request is stored, but the Leases cannot be listed: %w", err)
			}
			return result, err
		}
	}
}

func confirm(target suspension.Target, want core.State, asked suspension.Set, leases []*coordinationv1.Lease) Confirmation {
	result := Confirmation{Version: outputVersion, Want: want, Nodes: []Answer{}}
	for _, object := range leases {
		if lease, err := codec.DecodeLease(object); err != nil {
			result.Nodes = append(result.Nodes, Answer{Name: core.NodeName(object.Name), Detail: err.Error()})
		} else {
			result.Nodes = append(result.Nodes, answer(want, asked, lease.Record))
		}
	}
	if target != suspension.All && len(leases) == 0 {
		result.Nodes = append(result.Nodes, Answer{Name: core.NodeName(target), Detail: "no agent has written a Lease for it"})
	}
	slices.SortFunc(result.Nodes, func(a, b Answer) int { return cmp.Compare(a.Name, b.Name) })
	result.Confirmed = len(result.Nodes) > 0 && !slices.ContainsFunc(result.Nodes, func(a Answer) bool { return !a.Confirmed })
	if want == core.Disarmed {
		// A longer suspension of all nodes outlasts that of one.
		own, _ := asked.Of(core.NodeName(target))
		result.Until = own.Until
	}
	return result
}

// passing are the reasons that a suspension replaces, so an agent that gives one
// has not heard of it, and might arm at any moment.
var passing = []core.Reason{core.ReasonStarting, core.ReasonNoJury, core.ReasonGossipLost, core.ReasonDryRun}

func answer(want core.State, asked suspension.Set, r core.Record) Answer {
	own, _ := asked.Of(r.Node)
	a := Answer{Name: r.Node, State: r.State, Reason: r.Reason}
	switch {
	case r.Held || r.State == core.Fenced || r.State == core.Revoked:
		a.Detail = "it follows once its fence has ended"
	case want == core.Armed && (r.State == core.Armed || r.Reason == core.ReasonDryRun):
		a.Confirmed = true
	case want == core.Armed && r.Reason != core.ReasonSuspended:
		a.Detail = marks.Explain(r.Reason)
	case want == core.Disarmed && r.Reason == core.ReasonSuspended && r.Detail != suspension.Describe(own):
		a.Detail = "its agent knows only of an earlier request: " + r.Detail
	case want == core.Disarmed && r.State == core.Disarmed && !slices.Contains(passing, r.Reason):
		a.Confirmed = true
	default:
		a.Detail = "its agent has not answered: it is down, or cannot reach the API"
	}
	return a
}

// Print writes the verdict, and then each node.
func (c Confirmation) Print(w io.Writer) error {
	var page table.Page
	confirmed := 0
	for _, node := range c.Nodes {
		if node.Confirmed {
			confirmed++
		}
	}
	page.Line("%d of %d confirmed being %s.", confirmed, len(c.Nodes), c.Want)
	switch {
	case c.Want == core.Armed:
	case c.Confirmed:
		page.Line("They stay disarmed %s.", suspension.Describe(codec.Suspension{Until: c.Until}))
	default:
		page.Line("The others may still fence. The request stands %s.", suspension.Describe(codec.Suspension{Until: c.Until}))
	}
	page.Break()
	page.Row("NODE", "CONFIRMED", "STATE", "REASON", "DETAIL")
	for _, node := range c.Nodes {
		page.Row(string(node.Name), strconv.FormatBool(node.Confirmed), string(node.State), string(node.Reason), node.Detail)
	}
	return page.Print(w)
}
