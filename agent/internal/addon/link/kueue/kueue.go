// Package kueue is the little that picket knows of Kueue's API, at v1beta2.
package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/picket-dev/picket/agent/internal/addon/link/protocol"
	"github.com/picket-dev/picket/agent/internal/api/kube"
)

const (
	// WorkloadAnnotation names a pod's Workload.
	WorkloadAnnotation = "kueue.x-k8s.io/workload"
	// OriginLabel marks a worker's copy of a Workload with the manager that made it.
	OriginLabel = "kueue.x-k8s.io/multikueue-origin"
)

// Workload is Kueue's record of one job.
type Workload = kube.Object[struct{}, WorkloadStatus]

// WorkloadStatus is part of a Workload.
type WorkloadStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ClusterName cannot change, except that an eviction clears it and is counted in
	// the same write.
	ClusterName     string `json:"clusterName,omitempty"`
	SchedulingStats struct {
		Evictions []struct {
			Count uint32 `json:"count"`
		} `json:"evictions,omitempty"`
	} `json:"schedulingStats,omitzero"`
}

// Assignment says where the manager has placed the workload.
func Assignment(w *Workload) protocol.Assignment {
	a := protocol.Assignment{Cluster: w.Status.ClusterName, UID: string(w.UID)}
	for _, evictions := range w.Status.SchedulingStats.Evictions {
		a.Evictions += evictions.Count
	}
	return a
}

// Finished reports whether the workload has ended.
func (s WorkloadStatus) Finished() bool { return meta.IsStatusConditionTrue(s.Conditions, "Finished") }

// Failed reports whether the workload has ended in failure.
func (s WorkloadStatus) Failed() bool {
	c := meta.FindStatusCondition(s.Conditions, "Finished")
	return c != nil && c.Status == metav1.ConditionTrue && c.Reason == "Failed"
}

// Evicted reports whether the workload has been evicted, and has not been given quota since.
func (s WorkloadStatus) Evicted() bool { return meta.IsStatusConditionTrue(s.Conditions, "Evicted") }

// DeactivatedByManager reports whether a worker has stopped this copy because the manager
// evicted the original. Kueue never starts such a copy again.
func (s WorkloadStatus) DeactivatedByManager() bool {
	c := meta.FindStatusCondition(s.Conditions, "Evicted")
	return c != nil && c.Status == metav1.ConditionTrue && c.Reason == "DeactivatedDueToEvictedOnManagerCluster"
}

// Cluster is a MultiKueueCluster: how the manager reaches one worker.
type Cluster = kube.Object[ClusterSpec, struct{}]

// ClusterSpec is part of a Cluster.
type ClusterSpec struct {
	ClusterSource struct {
		KubeConfig struct {
			Location     string `json:"location"`
			LocationType string `json:"locationType"`
		} `json:"kubeConfig"`
	} `json:"clusterSource"`
}

func kind(name, plural string) kube.Kind {
	return kube.Kind{Group: "kueue.x-k8s.io", Version: "v1beta2", Name: name, Plural: plural}
}

// Workloads gives the Workloads of a namespace, or of all if it is empty.
func Workloads(c *kube.Client, namespace string) kube.Resource[Workload] {
	return kube.Objects[Workload](c, kind("Workload", "workloads"), namespace)
}

// Clusters gives the MultiKueueClusters.
func Clusters(c *kube.Client) kube.Resource[Cluster] {
	return kube.Objects[Cluster](c, kind("MultiKueueCluster", "multikueueclusters"), "")
}

// KeyOf returns the key of a pod's workload, or "" if it names none.
func KeyOf(pod *corev1.Pod) protocol.Key {
	if name := pod.Annotations[WorkloadAnnotation]; name != "" {
		return protocol.KeyOf(pod.Namespace, name)
	}
	return ""
}

// Remove deletes a worker's copy of a workload: its job first, and then the Workload.
// The job goes at once and its pods after it, so nothing is left to report a failure.
func Remove(ctx context.Context, c *kube.Client, w *Workload) error {
	self := metav1.OwnerReference{APIVersion: "kueue.x-k8s.io/v1beta2", Kind: "Workload", Name: w.Name, UID: w.UID}
	for _, ref := range append(slices.Clone(w.OwnerReferences), self) {
		if err := remove(ctx, c, w.Namespace, ref); err != nil {
			return fmt.Errorf("delete %s %s/%s: %w", ref.Kind, w.Namespace, ref.Name, err)
		}
	}
	return nil
}

func remove(ctx context.Context, c *kube.Client, namespace string, ref metav1.OwnerReference) error {
	plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	if plural.Version == "" {
		return errors.New("its apiVersion cannot be read")
	}
	objects := kube.Objects[kube.Object[struct{}, struct{}]](c, kube.Kind{Group: plural.Group, Version: plural.Version, Name: ref.Kind, Plural: plural.Resource}, namespace)
	err := objects.Delete(ctx, ref.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &ref.UID}, PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	return kube.Ignore(err, kube.NotFound, kube.Conflict)
}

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
