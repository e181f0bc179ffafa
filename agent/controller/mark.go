package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// nodePatch is conditional on the Node's resourceVersion, so a replica that
// stalled since it read the Node changes nothing (rule 14).
type nodePatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     *taintList        `json:"spec,omitempty"`
	Status   *conditionList    `json:"status,omitempty"`
}

type taintList struct {
	Taints []corev1.Taint `json:"taints"`
}

type conditionList struct {
	Conditions []corev1.NodeCondition `json:"conditions"`
}

// mark brings the Node's taints and condition in line with the plan.
func (r *replica) mark(ctx context.Context, d *dossier, plan core.Plan) error {
	was, want := d.Node.Marks, plan.Marks
	if taints, changed := marks.Taints(d.node, want); changed {
		if err := r.patchNode(ctx, d, nodePatch{Spec: &taintList{taints}}); err != nil {
			return fmt.Errorf("changing taints: %w", err)
		}
		switch {
		case want.Tainted && !was.Tainted:
			r.announce(d, slog.LevelWarn, "Partitioned", "Tainted the node: "+marks.Explain(want.Partitioned))
		case was.Tainted && !want.Tainted:
			r.announce(d, slog.LevelInfo, "Readmitted", "The node is stable, and takes pods again")
		case want.OutOfService:
			r.announce(d, slog.LevelInfo, "DetachingVolumes", "Marked the node out of service until its released pods' volumes are detached")
		}
		if want.Blocklisted && !was.Blocklisted {
			r.announce(d, slog.LevelWarn, "Blocklisted",
				"Ceph CSI may now blocklist the node. It is not readmitted until an operator removes the taint "+marks.BlocklistedTaint)
		}
	}

	old := marks.Condition(d.node, marks.Partitioned)
	condition, changed := nextCondition(old, d, plan)
	if !changed {
		return nil
	}
	if err := r.patchNode(ctx, d, nodePatch{Status: &conditionList{[]corev1.NodeCondition{condition}}}, "status"); err != nil {
		return fmt.Errorf("setting the condition: %w", err)
	}
	if plan.Blocked != "" {
		r.announce(d, slog.LevelWarn, "ReleaseBlocked", "Releasing nothing: "+marks.Explain(plan.Blocked))
	} else if len(plan.Kept) > 0 {
		r.announce(d, slog.LevelWarn, "PodsKept", "Not releasing "+d.describeKept(plan.Kept))
	}
	return nil
}

// nextCondition words the Partitioned condition. A replica that has no news
// leaves the message alone, or replicas with different waits would take turns.
func nextCondition(old corev1.NodeCondition, d *dossier, plan core.Plan) (next corev1.NodeCondition, changed bool) {
	next = old
	reason := plan.Marks.Partitioned
	if reason == "" {
		if old.Status != corev1.ConditionTrue {
			return old, false
		}
		next.Status, next.Reason, next.Message = corev1.ConditionFalse, "Readmitted", "the node is stable again"
	} else {
		next.Type, next.Status, next.Reason = marks.Partitioned, corev1.ConditionTrue, string(reason)
		switch cause := marks.Explain(reason); {
		case plan.Blocked != "":
			next.Message = fmt.Sprintf("%s; nothing is released (%s): %s", cause, plan.Blocked, marks.Explain(plan.Blocked))
		case len(plan.Kept) > 0:
			next.Message = cause + "; its pods are released, except " + d.describeKept(plan.Kept)
		case d.Lease != nil && d.Lease.State == core.Revoked:
			next.Message = cause + "; its pods are released"
		case next.Status != old.Status || next.Reason != old.Reason:
			next.Message = cause
		}
	}
	if next == old {
		return old, false
	}
	next.LastHeartbeatTime = metav1.Now()
	if next.Status != old.Status {
		next.LastTransitionTime = next.LastHeartbeatTime
	}
	return next, true
}

// describeKept names the first few pods, each with its reason, in the same order at every replica.
func (d *dossier) describeKept(kept []core.KeptPod) string {
	const named = 5
	var all []string
	for _, pod := range kept {
		object := d.pods[pod.UID]
		why := cmp.Or(pod.Detail, marks.Explain(pod.Reason))
		all = append(all, fmt.Sprintf("%s/%s (%s: %.200s)", object.Namespace, object.Name, pod.Reason, why))
	}
	slices.Sort(all)
	return table.List(all, named)
}

func (r *replica) patchNode(ctx context.Context, d *dossier, patch nodePatch, subresource ...string) error {
	patch.Metadata.ResourceVersion = d.node.ResourceVersion
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	node, err := r.client.Nodes().Patch(ctx, d.node.Name, types.StrategicMergePatchType, body, subresource...)
	if err == nil {
		d.node = node
	}
	return err
}
