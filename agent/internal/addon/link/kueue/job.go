package kueue

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/api/kube"
)

type job = kube.Object[struct {
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds"`
}, struct {
	StartTime *metav1.Time `json:"startTime"`
}]

// JobDeadline returns when the workload's Job fails for having run too long. It is
// zero if there is no such time, and for every other kind of job.
func JobDeadline(ctx context.Context, c *kube.Client, w *Workload) (time.Time, error) {
	owner := metav1.GetControllerOfNoCopy(w)
	if owner == nil || owner.APIVersion != "batch/v1" || owner.Kind != "Job" {
		return time.Time{}, nil
	}
	jobs := kube.Objects[job](c, kube.Kind{Group: "batch", Version: "v1", Name: "Job", Plural: "jobs"}, w.Namespace)
	j, err := jobs.Find(ctx, owner.Name)
	if j == nil || j.Spec.ActiveDeadlineSeconds == nil || j.Status.StartTime == nil {
		return time.Time{}, err
	}
	return j.Status.StartTime.Add(time.Duration(*j.Spec.ActiveDeadlineSeconds) * time.Second), nil
}
