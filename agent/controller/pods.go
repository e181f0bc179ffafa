package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// maxRequests bounds the requests that one look waits for at once.
	maxRequests = 8
	// markTimeout is the most that marking delays the deletion of a pod with no finalizer.
	markTimeout = time.Second
	// fencedReason is that of the conditions which picket sets on pods.
	fencedReason = "NodeFenced"
)

// release deletes the plan's pods in its order, and takes the stopped ones that
// will not be replaced out of their Services. Once one pod has proved slow, it
// begins on all the others and waits for none.
func (r *replica) release(ctx context.Context, w writer, d *dossier, plan core.Plan) error {
	var group errgroup.Group
	group.SetLimit(maxRequests)
	slow := make(chan struct{})
	stopWaiting := sync.OnceFunc(func() { close(slow) })
	var mu sync.Mutex
	var result error
	each := func(uids []core.PodUID, action func(context.Context, *corev1.Pod) error) {
		for _, uid := range uids {
			group.Go(func() error {
				err := w.do(slot{writePod, uid}, slow, func() error { return action(ctx, d.pods[uid]) })
				if errors.Is(err, errPending) && !w.busy[slot{writePod, uid}] {
					stopWaiting()
				}
				mu.Lock()
				defer mu.Unlock()
				result = gravest(result, err)
				return nil
			})
		}
	}
	each(plan.Delete, r.deletePod)
	each(plan.Evict, r.evictPod)
	each(plan.Unready, r.markUnready)
	_ = group.Wait() // The errors are in result.
	return result
}

// deletePod does what Kubernetes' pod collector does for a node that is out of
// service. The condition and the phase tell a Job that the failure is not its own.
func (r *replica) deletePod(ctx context.Context, pod *corev1.Pod) error {
	phase := corev1.PodFailed
	if pod.Status.Phase == corev1.PodSucceeded {
		phase = corev1.PodSucceeded
	}
	err := r.markAndDelete(ctx, pod, phase, new(int64))
	if err == nil {
		r.metrics.released.Inc()
		r.log.Info("Released a pod", "node", pod.Spec.NodeName, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID)
	}
	return ignoreGone(err)
}

// evictPod deletes a pod with its usual grace, so that its kubelet stops it first.
func (r *replica) evictPod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreGone(r.markAndDelete(ctx, pod, "", nil))
}

// ignoreGone takes a failed UID precondition to mean that a successor has the pod's name.
func ignoreGone(err error) error { return kube.Ignore(err, kube.NotFound, kube.Conflict) }

// markAndDelete sets DisruptionTarget and the phase, if one is given, and deletes the pod.
// A pod with a finalizer outlives its deletion, and its owner then reads the mark: a Job
// would count an unmarked pod against its backoffLimit. So such a pod is never deleted
// without it. Any other is, if the mark is slow or fails.
func (r *replica) markAndDelete(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase, grace *int64) error {
	needsMark, timeout := len(pod.Finalizers) > 0, markTimeout
	if needsMark {
		timeout = kube.WriteTimeout
	}
	if inPhase := phase == "" || phase == pod.Status.Phase; !inPhase || !disrupted(pod) {
		request, cancel := context.WithTimeout(ctx, timeout)
		err := r.client.SetPodCondition(request, pod, "", phase, fencedCondition(corev1.DisruptionTarget, corev1.ConditionTrue))
		cancel()
		if err != nil && needsMark {
			return fmt.Errorf("marking pod %s/%s, which has a finalizer: %w", pod.Namespace, pod.Name, err)
		} else if err != nil {
			r.log.Debug("Cannot mark a pod before its deletion", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		}
	}
	request, cancel := withWriteTimeout(ctx)
	defer cancel()
	options := metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if err := r.client.Pods(pod.Namespace).Delete(request, pod.Name, options); err != nil {
		return fmt.Errorf("deleting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

// markUnready is conditional on the version that was read, because the kubelet may be back.
func (r *replica) markUnready(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := withWriteTimeout(ctx)
	defer cancel()
	return r.client.SetPodCondition(ctx, pod, pod.ResourceVersion, "", fencedCondition(corev1.PodReady, corev1.ConditionFalse))
}

func fencedCondition(kind corev1.PodConditionType, status corev1.ConditionStatus) corev1.PodCondition {
	return corev1.PodCondition{Type: kind, Status: status, Reason: fencedReason, Message: "Its node has been fenced, and has stopped it"}
}

// disrupted reports whether a replica has marked the pod for deletion.
func disrupted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == fencedReason
	})
}
