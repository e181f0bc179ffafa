package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

// maxRequests bounds the pods of one node that are being dealt with at once.
const maxRequests = 8

// act reads the facts on a node, has the core decide, and carries that out. It
// leaves the facts and the plan in result.
func (r *replica) act(ctx context.Context, look core.Look, result *core.LookResult) error {
	d, err := r.gather(ctx, look.Case)
	if err != nil {
		return err
	}
	plan := look.Decide(d.Facts)
	result.Facts, result.Plan = d.Facts, plan

	// After a lost race the facts are stale, and the taint must be in place before a
	// replacement is scheduled. But a taint that is refused must not stop a release.
	markErr := r.mark(ctx, d, plan)
	if kube.Classify(markErr) == kube.Conflict {
		return markErr
	}
	var writeErr error
	if plan.Write != nil {
		writeErr = r.revoke(ctx, d, *plan.Write)
	}
	return cmp.Or(r.release(ctx, d, plan), writeErr, markErr)
}

// announce logs a moment and records its Event. Only the replica whose
// conditional write succeeded calls it, so each moment is told once.
// The Event names the released pods, because those are about to leave the API.
func (r *replica) announce(d *dossier, level slog.Level, reason, message string, released ...core.ReleasedPod) {
	e := events.Event{Node: core.NodeName(d.node.Name), NodeUID: d.Node.UID, Warning: level > slog.LevelInfo, Reason: reason, Message: message}
	for _, pod := range released {
		if object := d.pods[pod.UID]; object != nil {
			e.Released = append(e.Released, object)
		}
	}
	e.Log(r.log, "node", d.node.Name)
	r.events.Record(e)
}

func (r *replica) revoke(ctx context.Context, d *dossier, lease core.Lease) error {
	if _, err := r.client.Leases(r.opts.Namespace).Update(ctx, codec.EncodeLease(lease, time.Now())); err != nil {
		return fmt.Errorf("revoking the Lease: %w", err)
	}
	if d.Lease.State != core.Revoked {
		r.metrics.revocations.WithLabelValues(string(lease.Reason)).Inc()
		proof := "Its jury has voted that its permit has ended"
		if d.Lease.State == core.Fenced {
			proof = "It has verified its fence"
		}
		r.announce(d, slog.LevelWarn, "Revoked", fmt.Sprintf("%s. Revoked its Lease to release %d of its pods", proof, len(lease.Released)), lease.Released...)
	} else if len(d.Lease.Released) == 0 && len(lease.Released) > 0 {
		// An operator's revocation lists no pod.
		r.announce(d, slog.LevelWarn, "Revoked", fmt.Sprintf("Listed %d of its pods for release", len(lease.Released)), lease.Released...)
	}
	return nil
}

// release deletes the plan's pods in its order, and takes the stopped ones that
// will not be replaced out of their Services.
func (r *replica) release(ctx context.Context, d *dossier, plan core.Plan) error {
	var group errgroup.Group
	group.SetLimit(maxRequests)
	for _, uid := range plan.Delete {
		group.Go(func() error { return r.deletePod(ctx, d, d.pods[uid]) })
	}
	for _, uid := range plan.Evict {
		group.Go(func() error { return r.evictPod(ctx, d.pods[uid]) })
	}
	for _, uid := range plan.Unready {
		pod := d.pods[uid]
		// The kubelet may be back, so this is conditional on what was read.
		precondition := metav1.ObjectMeta{UID: pod.UID, ResourceVersion: pod.ResourceVersion}
		group.Go(func() error { return r.patchPod(ctx, pod, precondition, "", corev1.PodReady, corev1.ConditionFalse) })
	}
	return group.Wait()
}

// deletePod does what Kubernetes' pod collector does for a node that is out of
// service. The condition and the phase tell a Job that the failure is not its own.
func (r *replica) deletePod(ctx context.Context, d *dossier, pod *corev1.Pod) error {
	phase := corev1.PodFailed
	if pod.Status.Phase == corev1.PodSucceeded {
		phase = corev1.PodSucceeded
	}
	if err := r.patchPod(ctx, pod, metav1.ObjectMeta{UID: pod.UID}, phase, corev1.DisruptionTarget, corev1.ConditionTrue); err != nil {
		r.log.Debug("Cannot mark a released pod", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
	}
	err := r.client.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
	switch kube.Classify(err) {
	case kube.OK:
		r.metrics.released.Inc()
		r.log.Info("Released a pod", "node", d.node.Name, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID)
	case kube.NotFound, kube.Conflict:
		// It is gone, and its successor may have its name.
	default:
		return fmt.Errorf("deleting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

// evictPod deletes a pod with its usual grace, so that its kubelet stops it first.
func (r *replica) evictPod(ctx context.Context, pod *corev1.Pod) error {
	if err := r.patchPod(ctx, pod, metav1.ObjectMeta{UID: pod.UID}, "", corev1.DisruptionTarget, corev1.ConditionTrue); err != nil {
		r.log.Debug("Cannot mark a spent pod", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
	}
	err := r.client.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if kube.Ignore(err, kube.NotFound, kube.Conflict) != nil {
		return fmt.Errorf("deleting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

func (r *replica) patchPod(ctx context.Context, pod *corev1.Pod, precondition metav1.ObjectMeta,
	phase corev1.PodPhase, kind corev1.PodConditionType, status corev1.ConditionStatus,
) error {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{precondition, corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{{
		Type: kind, Status: status, LastTransitionTime: metav1.Now(),
		Reason: "NodeFenced", Message: "Its node has been fenced, and has stopped it",
	}}}})
	if err == nil {
		_, err = r.client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, "status")
	}
	return err
}
