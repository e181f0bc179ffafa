package override

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
