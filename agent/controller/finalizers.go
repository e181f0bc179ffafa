package controller

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const (
	// finalizerPatience is how long a finalizer has to last to be news. A Job's goes sooner.
	finalizerPatience = 5 * time.Second
	// finalizerClause opens the end of the condition's message, which is about such pods.
	finalizerClause = "; finalizers "
	// maxNamed is how many pods a message names.
	maxNamed = 5
)

// lingering describes the released pods that stay in the API for their finalizers, in the
// same order at every replica.
type lingering []string

// findLingering returns nothing until one such pod has lasted, or the node is readmitted.
// A pod that the condition already names counts as having lasted, so replicas whose clocks
// differ do not undo each other's message.
func (d *dossier) findLingering(old corev1.NodeCondition, readmitting bool) (all lingering) {
	due := readmitting
	for _, pod := range d.Pods {
		object := d.pods[pod.UID]
		// The Lease lists a pod only while it is revoked, but the pod's mark stays.
		listed := d.Lease != nil && slices.ContainsFunc(d.Lease.Released, func(p core.ReleasedPod) bool { return p.UID == pod.UID })
		released := listed || disrupted(object)
		if !pod.Deleted || !released {
			continue
		}
		text := fmt.Sprintf("%s/%s (%s)", object.Namespace, object.Name, table.List(object.Finalizers, 3))
		all = append(all, text)
		due = due || time.Since(object.DeletionTimestamp.Time) >= finalizerPatience || strings.Contains(old.Message, text)
	}
	if !due {
		return nil
	}
	slices.Sort(all)
	return all
}

// clause ends the condition's message. No replica looks at a node after its readmission,
// so the last message speaks of that moment.
func (l lingering) clause(readmitting bool) string {
	switch {
	case len(l) == 0:
		return ""
	case readmitting:
		return finalizerClause + "still kept " + l.describe()
	}
	return finalizerClause + "keep " + l.describe()
}

func (l lingering) describe() string {
	return "released pods in the API: " + table.List(l, maxNamed) + ". A StatefulSet cannot replace its pod until the finalizer is removed"
}

// newTo reports whether a message would name a pod that the condition does not.
func (l lingering) newTo(old corev1.NodeCondition) bool {
	return slices.ContainsFunc(l[:min(len(l), maxNamed)], func(pod string) bool { return !strings.Contains(old.Message, pod) })
}

// withoutFinalizers returns the condition without its message's clause on finalizers.
func withoutFinalizers(condition corev1.NodeCondition) corev1.NodeCondition {
	condition.Message, _, _ = strings.Cut(condition.Message, finalizerClause)
	return condition
}
