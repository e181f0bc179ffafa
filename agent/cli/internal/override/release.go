package override

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// Release is the output of `picket release`.
type Release struct {
	Version int           `json:"version"`
	Node    core.NodeName `json:"node"`
	// Revoked is the revision that the command wrote.
	Revoked core.Stamp `json:"revoked"`
	// Warning says for people what rests on the operator's word alone.
	Warning string `json:"warning"`
	// Done means that the controller has deleted every pod that it may. Detail says for people why not.
	Done   bool          `json:"done"`
	Detail string        `json:"detail,omitempty"`
	Pods   []ReleasedPod `json:"pods"`
}

// ReleasedPod is a pod that the Lease lists. One that had left the API before has no name.
type ReleasedPod struct {
	Namespace string      `json:"namespace,omitempty"`
	Name      string      `json:"name,omitempty"`
	UID       core.PodUID `json:"uid"`
	Deleted   bool        `json:"deleted"`
}

// Release revokes the Lease of a node that gives no sign of life, and then waits up
// to the timeout for the controller.
// An error means that no revocation is known to have committed.
func (c Cluster) Release(ctx context.Context, node core.NodeName, timeout time.Duration, watching Watching) (Release, error) {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	bound, err := c.Client.Pods(metav1.NamespaceAll).List(request, pods.On(node))
	cancel()
	if err != nil {
		return Release{}, fmt.Errorf("listing its pods: %w", err)
	}
	names := map[core.PodUID]ReleasedPod{}
	for _, pod := range bound {
		names[core.PodUID(pod.UID)] = ReleasedPod{Namespace: pod.Namespace, Name: pod.Name}
	}
	revoked, err := c.revoke(ctx, node, watching)
	if err != nil {
		return Release{}, err
	}
	result := Release{Version: outputVersion, Node: node, Revoked: revoked.Stamp(), Warning: revoked.warning, Pods: []ReleasedPod{}}
	for began := time.Now(); ; {
		over := c.follow(ctx, &result, revoked.Lease, names, time.Since(began))
		if over || time.Since(began) >= timeout || !clock.Sleep(ctx, pollPause) {
			return result, nil
		}
	}
}

// follow brings the result up to date, and reports whether there is nothing more to wait for.
func (c Cluster) follow(ctx context.Context, result *Release, revoked core.Lease, names map[core.PodUID]ReleasedPod, age time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := c.Client.Nodes().Get(ctx, string(revoked.Node))
	var lease core.Lease
	if err == nil {
		lease, err = c.lease(ctx, revoked.Node)
	}
	switch {
	case err != nil:
		result.Detail = err.Error()
		return false
	case lease.UID != revoked.UID || lease.Renewed != revoked.Renewed || core.BootID(node.Status.NodeInfo.BootID) != revoked.BootID:
		result.Detail = "the node is back. It stops the pods that its Lease has listed; if it never lost power, they may have run twice"
		return true
	}
	result.Pods = result.Pods[:0]
	for _, released := range lease.Released {
		pod := names[released.UID]
		pod.UID, pod.Deleted = released.UID, released.Deleted
		result.Pods = append(result.Pods, pod)
	}
	// The controller lists pods half a term after the revocation, so an empty list soon means that there are none.
	listed := len(lease.Released) > len(revoked.Released) || age >= 2*lease.Timing.Term
	switch {
	case marks.Read(node).Partitioned != core.ReasonPoweredOff:
		result.Detail = "no controller has acted on it yet: is one running?"
	case !listed || slices.ContainsFunc(result.Pods, func(p ReleasedPod) bool { return !p.Deleted }):
		result.Detail = "the controller is still deleting its pods"
	default:
		result.Done, result.Detail = true, ""
	}
	return result.Done
}

// Print writes the verdict, and then each pod.
func (r Release) Print(w io.Writer) error {
	var page table.Page
	if r.Done {
		page.Line("Revoked the Lease of %s, and released %d of its pods. It rejoins by itself when it is powered on.", r.Node, len(r.Pods))
	} else {
		page.Line("Revoked the Lease of %s, but %s", r.Node, r.Detail)
	}
	page.Line("%s", r.Warning)
	if len(r.Pods) > 0 {
		page.Break()
		page.Row("NAMESPACE", "POD", "UID", "DELETED")
	}
	for _, pod := range r.Pods {
		page.Row(pod.Namespace, pod.Name, string(pod.UID), strconv.FormatBool(pod.Deleted))
	}
	return page.Print(w)
}

// Watching is told how long the watch for signs of life takes, and what is at stake,
// while there is still time to interrupt it.
type Watching func(lasts time.Duration, warning string)

// revoked is a revocation that has committed, and the warning that stood at the time.
type revoked struct {
	core.Lease
	warning string
}

// revoke watches the node for signs of life, and if it gives none revokes its Lease.
func (c Cluster) revoke(ctx context.Context, node core.NodeName, watching Watching) (revoked, error) {
	first, err := c.sight(ctx, node, true)
	if err != nil {
		return revoked{}, err
	}
	now := clock.Now()
	check, objection := core.NewPowerOffCheck(now, first)
	if err := refusal(objection); err != nil {
		return revoked{}, err
	}
	watching(check.End.Since(now), warning(first))
	for clock.Sleep(ctx, pollPause) {
		// After a conflict, the next look shows whether it was the node that wrote.
		done, err := c.look(ctx, node, check)
		if goesOn := err == nil && done.UID == ""; !goesOn && kube.Classify(err) != kube.Conflict {
			return done, err
		}
	}
	return revoked{}, ctx.Err()
}

// look takes one sighting, and writes the revocation if the check allows it. One deadline
// covers both, so stale evidence is never acted on.
func (c Cluster) look(ctx context.Context, node core.NodeName, check core.PowerOffCheck) (revoked, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := clock.Now()
	s, err := c.sight(ctx, node, began >= check.End)
	if err != nil {
		return revoked{}, err
	}
	lease, objection := check.Decide(began, s)
	if lease == nil {
		return revoked{}, refusal(objection)
	}
	if _, err := c.Client.Leases(c.Namespace).Update(ctx, codec.EncodeLease(*lease, time.Now())); err != nil {
		return revoked{}, writeError("revoking its Lease", err)
	}
	events.Send(ctx, c.Client, "picket-cli", events.Event{
		Node: lease.Node, NodeUID: lease.NodeUID, Warning: true, Reason: "Revoked",
		Message: "An operator has confirmed that it is powered off. Revoked its Lease to release its pods. " + warning(s),
	})
	return revoked{*lease, warning(s)}, nil
}

// sight reads the node's own Lease after its Node and its kubelet's (rule 14).
func (c Cluster) sight(ctx context.Context, name core.NodeName, withJurors bool) (core.Sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := c.Client.Nodes().Get(ctx, string(name))
	if err != nil {
		return core.Sighting{}, fmt.Errorf("reading its Node: %w", err)
	}
	s := core.Sighting{NodeUID: core.NodeUID(node.UID), BootID: core.BootID(node.Status.NodeInfo.BootID), Jurors: map[core.NodeName]core.Lease{}}
	switch kubelet, err := c.Client.Leases(corev1.NamespaceNodeLease).Get(ctx, string(name)); kube.Classify(err) {
	case kube.OK:
		s.Kubelet = kubelet.ResourceVersion
		if seconds := kubelet.Spec.LeaseDurationSeconds; seconds != nil {
			s.KubeletTerm = time.Duration(*seconds) * time.Second
		}
	case kube.NotFound:
	default:
		return s, fmt.Errorf("reading its kubelet's Lease: %w", err)
	}
	if s.Lease, err = c.lease(ctx, name); kube.Classify(err) == kube.NotFound {
		return s, fmt.Errorf("it has no Lease in %s, so picket cannot release it; use the taint node.kubernetes.io/out-of-service", c.Namespace)
	} else if err != nil || !withJurors {
		return s, err
	}
	for _, seat := range s.Lease.Jury {
		switch juror, err := c.lease(ctx, seat.Node); {
		case err == nil:
			s.Jurors[seat.Node] = juror
		case kube.Classify(err) != kube.NotFound && juror.UID == "":
			return s, err
		}
	}
	return s, nil
}

// lease returns only the UID and version of one that cannot be decoded.
func (c Cluster) lease(ctx context.Context, name core.NodeName) (core.Lease, error) {
	object, err := c.Client.Leases(c.Namespace).Get(ctx, string(name))
	if err != nil {
		return core.Lease{}, fmt.Errorf("reading the Lease of %s: %w", name, err)
	}
	return codec.DecodeLease(object)
}

// ErrAlive is the refusal to release a node that is evidently running.
var ErrAlive = errors.New("it is not powered off")

// refusal words an objection, and returns nil for none.
func refusal(o core.Objection) error {
	switch o.Kind {
	case core.ObjectionOtherNode:
		return errors.New("its Lease belongs to an earlier Node of that name")
	case core.ObjectionDryRun:
		return errors.New("dryRun is set, under which picket deletes nothing; use the taint node.kubernetes.io/out-of-service")
	case core.ObjectionAgentWrote:
		return fmt.Errorf("%w: its agent has just written its Lease", ErrAlive)
	case core.ObjectionKubeletWrote:
		return fmt.Errorf("%w: its kubelet has just renewed its Lease", ErrAlive)
	case core.ObjectionBooted:
		return fmt.Errorf("%w: it has just booted", ErrAlive)
	case core.ObjectionHeard:
		if o.Trouble == "" {
			return fmt.Errorf("%w: its juror %s hears it", ErrAlive, o.Juror)
		}
		return fmt.Errorf("%w: its juror %s hears from it that %s", ErrAlive, o.Juror, marks.Explain(o.Trouble))
	}
	return nil
}

// doubt says why picket has no proof of its own that the node's pods have stopped.
func doubt(s core.Sighting) string {
	lease := &s.Lease
	switch votes, needed := s.Votes(), lease.Jury.Votes(); {
	case lease.BootID != s.BootID:
		return "it has booted since its agent last wrote"
	case lease.State == core.Disarmed:
		return "it is disarmed, so it does not stop its pods when it is cut off"
	case lease.Incomplete:
		return "it has reported that it could not stop its pods"
	case len(lease.Unfenceable) > 0:
		return "it cannot fence " + table.Count(len(lease.Unfenceable), "pod") + " with volumes, which may still run"
	case lease.State == core.Armed && votes < needed:
		return fmt.Sprintf("it has %d of the %d votes that a release takes, and runs on if it is cut off together with its other jurors", votes, needed)
	}
	return "a node runs its pods again when its agent is removed"
}

// warning is what the operator's word has to make up for.
func warning(s core.Sighting) string {
	return "If the node has power, its pods may run twice: " + doubt(s) + ". Writes that it has queued may also still reach their volumes."
}
