package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	// replacementWindow is how long after a release a new pod of the same owner counts as a replacement.
	replacementWindow = 10 * time.Minute

	reasonNotReplaced core.Reason = "NotReplaced"
	reasonFinalizer   core.Reason = "FinalizerWaits"
)

// followPods adds what became of the pods that the episode released.
func (e *Explanation) followPods(ctx context.Context, client *kube.Client, target suggest.Target) {
	i := slices.IndexFunc(e.Timeline, func(m Moment) bool { return len(m.released) > 0 })
	if i < 0 {
		return
	}
	release := e.Timeline[i]
	var all []*corev1.Pod
	listed := map[string]bool{}
	for _, pod := range release.released {
		if listed[pod.Namespace] {
			continue
		}
		listed[pod.Namespace] = true
		some, err := client.Pods(pod.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			e.Gaps = append(e.Gaps, fmt.Sprintf("the replacements of its pods: %v", err))
			return
		}
		all = append(all, some...)
	}
	e.addReplacements(release, all, target)
}

func (e *Explanation) addReplacements(release Moment, all []*corev1.Pod, target suggest.Target) {
	slices.SortStableFunc(all, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var waiting []string
	var first Blocker
	wait := func(name, why, command string) {
		if waiting = append(waiting, name); len(waiting) == 1 {
			first = Blocker{Reason: reasonNotReplaced, Detail: why, Advice: "See what Kubernetes waits for:", Command: command}
		}
	}
	for _, old := range release.released {
		name := old.Namespace + "/" + old.Name
		describe := func(pod string) string { return target.Kubectl(old.Namespace, "describe pod "+table.Word(pod)) }
		if slices.ContainsFunc(all, func(p *corev1.Pod) bool { return p.UID == old.UID && p.DeletionTimestamp == nil }) {
			wait(name, "it has not been deleted yet", describe(old.Name))
			continue
		}
		kept := slices.ContainsFunc(all, func(p *corev1.Pod) bool { return p.UID == old.UID && len(p.Finalizers) > 0 })
		i := slices.IndexFunc(all, func(p *corev1.Pod) bool { return replaces(p, old, release.Time) })
		if i < 0 {
			// Later on, the replacement may itself have come and gone.
			if !kept && e.now.Sub(release.Time) < replacementWindow {
				wait(name, "its owner has made no new pod", target.Kubectl(old.Namespace, "get events"))
			}
			continue
		}
		pod := all[i]
		all = slices.Delete(all, i, i+1)
		if !pods.Ready(pod) && pod.Status.Phase != corev1.PodSucceeded {
			wait(name, pod.Name+" "+holdUp(pod), describe(pod.Name))
			continue
		}
		// The API dates a pod to the second, which may be before the release that made it.
		at := slices.MaxFunc([]time.Time{release.Time, condition(pod, corev1.PodReady).LastTransitionTime.Time}, time.Time.Compare)
		message := fmt.Sprintf("%s is ready on %s", name, pod.Spec.NodeName)
		if pod.Name != old.Name {
			message += ", as " + pod.Name
		}
		e.Timeline = append(e.Timeline, Moment{Time: at, Source: FromPod, Kind: replaced, Message: message})
	}
	sortByTime(e.Timeline)
	if len(waiting) > 0 {
		first.Detail = fmt.Sprintf("nothing runs yet in place of %s: %s", table.List(waiting, 1), first.Detail)
		e.Blockers = append([]Blocker{first}, e.Blockers...)
	}
	e.Blockers = append(finalizerBlockers(release.released, all, target), e.Blockers...)
}

// finalizerBlockers names the released pods that have been deleted, and stay in the API for their finalizers.
func finalizerBlockers(released []events.Pod, all []*corev1.Pod, target suggest.Target) []Blocker {
	var kept []string
	var command string
	for _, pod := range all {
		isReleased := slices.ContainsFunc(released, func(old events.Pod) bool { return old.UID == pod.UID })
		if isReleased && pod.DeletionTimestamp != nil && len(pod.Finalizers) > 0 {
			kept = append(kept, fmt.Sprintf("%s/%s (%s)", pod.Namespace, pod.Name, table.List(pod.Finalizers, 3)))
			command = cmp.Or(command, target.Kubectl(pod.Namespace, "edit pod "+table.Word(pod.Name)))
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return []Blocker{{
		reasonFinalizer, "finalizers keep released pods in the API: " + table.List(kept, maxShown) + ". A StatefulSet cannot replace its pod until the finalizer is removed",
		"Get the controller that owns the finalizer to finish. Only if its work is not needed, remove it from metadata.finalizers:", command,
	}}
}

func replaces(pod *corev1.Pod, old events.Pod, releasedAt time.Time) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.UID != old.Owner || pod.UID == old.UID {
		return false
	}
	rightName := owner.Kind != "StatefulSet" || pod.Name == old.Name
	after := pod.CreationTimestamp.Sub(releasedAt)
	return rightName && after > -sameMoment && after < replacementWindow
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func holdUp(pod *corev1.Pod) string {
	if pod.Spec.NodeName == "" {
		// The scheduler goes on to say why it cannot preempt.
		why, _, _ := strings.Cut(condition(pod, corev1.PodScheduled).Message, ". ")
		return fmt.Sprintf("has no node (%s)", cmp.Or(why, "not scheduled yet"))
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Sprintf("waits on %s (%s)", pod.Spec.NodeName, waiting.Reason)
		}
	}
	return "is not ready on " + pod.Spec.NodeName
}
