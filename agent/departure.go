package agent

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// departureTimeout is the most that asking for the DaemonSet delays an agent's exit.
const departureTimeout = 2 * time.Second

// departure is what an agent knows of why its pod goes.
type departure struct {
	asked bool
	// answerBy is until when the agent stays for the answer.
	answerBy core.Instant
	// uninstall means that all agents leave, and not this one alone as in a rollout.
	uninstall bool
	// outdated marks a stand-in for a pod that a later one has replaced. The Lease may
	// name the later pod, so the end of its own proves nothing (rule 15).
	outdated bool
}

// askWhoLeaves finds out whether picket is being uninstalled. Its pods then go one
// after another, and its rights at any moment: the first agents must not leave the
// last with neither jurors nor the API. And no agent will come to end a fence.
func (n *node) askWhoLeaves() {
	pod := n.view.pods[types.UID(n.opts.PodUID)]
	if n.departure.asked || pod == nil {
		return
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil || owner.Kind != "DaemonSet" {
		return
	}
	n.departure.asked, n.departure.answerBy = true, clock.Now().Add(departureTimeout)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), departureTimeout)
		defer cancel()
		uninstall := n.uninstalling(ctx, owner.Name)
		n.tell(ctx, func(core.Instant) {
			if n.departure.answerBy = 0; uninstall {
				n.log.Info("picket is being uninstalled; staying for as long as another node is armed")
				n.noteUninstall()
				n.leaveWord()
			}
		})
	}()
}

func (n *node) noteUninstall() {
	n.departure.uninstall = true
	n.core.AllLeaving()
}

// uninstalling reports whether the agent's DaemonSet, its namespace or its rights have been deleted.
func (n *node) uninstalling(ctx context.Context, daemonSet string) bool {
	kind := kube.Kind{Group: "apps", Version: "v1", Name: "DaemonSet", Plural: "daemonsets"}
	sets, err := kube.Other[kube.Object[struct{}, struct{}]](n.client, kind, n.opts.Namespace)
	if err != nil {
		return false
	}
	// A refusal of this says nothing, as the manifest of a rollback may give no right to ask.
	if set, err := sets.Get(ctx, daemonSet); kube.Classify(err) == kube.NotFound || err == nil && set.DeletionTimestamp != nil {
		return true
	}
	// The pods of a namespace may be deleted before all else in it.
	own, err := n.client.Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + n.opts.Namespace})
	// A stand-in's token also ends in a rollout, with its pod.
	return len(own) > 0 && own[0].DeletionTimestamp != nil || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) && !n.opts.StandIn
}
