package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// MirrorOne follows one object by name until ctx ends. It calls set with nil
// when the object does not exist.
func MirrorOne[T any](ctx context.Context, r Resource[T], name string, set func(*T)) {
	selector := fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	r.Mirror(ctx, metav1.ListOptions{FieldSelector: selector}, Handler[T]{
		Replace: func(all []*T) {
			if len(all) == 0 {
				all = append(all, nil)
			}
			set(all[0])
		},
		Update: set,
		Delete: func(*T) { set(nil) },
	})
}

// Each turns a Handler's Update into a function of the whole set.
func Each[T any](update func(*T)) func([]*T) {
	return func(all []*T) {
		for _, object := range all {
			update(object)
		}
	}
}
