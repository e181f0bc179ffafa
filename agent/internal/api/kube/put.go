package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Put updates an object that was read, and creates one that was not. Either is a Conflict
// if someone else wrote first.
func (r Resource[T]) Put(ctx context.Context, obj *T) (*T, error) {
	if meta, ok := any(obj).(metav1.Object); ok && obj != nil && meta.GetResourceVersion() == "" {
		return r.Create(ctx, obj)
	}
	return r.Update(ctx, obj)
}
