package kube

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/picket-dev/picket/agent/internal/core"
)

// WriteTimeout outlasts the 34 s that an apiserver gives a write, most of which admission webhooks
// may use up. A write that is cancelled sooner never gets past a slow one.
const WriteTimeout = core.SlowWrite

// Resource is typed access to one kind of object. Give every call a deadline; one that has none
// fails after a minute.
type Resource[T any] struct {
	client    *Client
	group     *rest.RESTClient
	params    runtime.ParameterCodec
	plural    string
	namespace string
	newList   func() list
	// broken is why no client could be built for the kind. Every call returns it.
	broken error
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

type object interface {
	runtime.Object
	metav1.Object
}

// Get reads an object.
func (r Resource[T]) Get(ctx context.Context, name string) (*T, error) {
	return r.do(ctx, r.request(http.MethodGet).Name(name))
}

// Find is Get, but returns nil and no error if the object does not exist.
func (r Resource[T]) Find(ctx context.Context, name string) (*T, error) {
	obj, err := r.Get(ctx, name)
	return obj, Ignore(err, NotFound)
}

// List reads the objects that opts selects. With a Limit it returns the first page only.
func (r Resource[T]) List(ctx context.Context, opts metav1.ListOptions) ([]*T, error) {
	items, _, err := r.list(ctx, opts)
	return items, err
}

// Create stores a new object. Name it: with GenerateName, each copy of the call would make one.
func (r Resource[T]) Create(ctx context.Context, obj *T) (*T, error) {
	return r.do(ctx, r.request(http.MethodPost).Body(obj))
}

// RehearseCreate asks whether the API would admit the object, and stores nothing.
func (r Resource[T]) RehearseCreate(ctx context.Context, obj *T) error {
	return r.call(ctx, r.request(http.MethodPost).Param("dryRun", metav1.DryRunAll).Body(obj), nil)
}

// Update replaces an object, on condition of its resourceVersion.
func (r Resource[T]) Update(ctx context.Context, obj *T) (*T, error) {
	return r.put(ctx, obj)
}

// Put updates an object that was read, and creates one that was not. Either is a Conflict
// if someone else wrote first.
func (r Resource[T]) Put(ctx context.Context, obj *T) (*T, error) {
	if o, ok := any(obj).(metav1.Object); ok && obj != nil && o.GetResourceVersion() == "" {
		return r.Create(ctx, obj)
	}
	return r.Update(ctx, obj)
}

// UpdateStatus replaces an object's status, on condition of its resourceVersion.
func (r Resource[T]) UpdateStatus(ctx context.Context, obj *T) (*T, error) {
	return r.put(ctx, obj, "status")
}

// Patch changes an object or its subresource. The patch must be safe to apply twice.
func (r Resource[T]) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, subresource ...string) (*T, error) {
	req := r.request(http.MethodPatch).SetHeader("Content-Type", string(kind))
	return r.do(ctx, req.Name(name).SubResource(subresource...).Body(patch))
}

// Delete removes an object. Give a UID precondition, or a late copy could remove its successor.
func (r Resource[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return r.call(ctx, r.request(http.MethodDelete).Name(name).Body(&opts), nil)
}

func (r Resource[T]) request(verb string) *rest.Request {
	return r.group.Verb(verb).MaxRetries(0).NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.plural)
}

func (r Resource[T]) put(ctx context.Context, obj *T, subresource ...string) (*T, error) {
	o, ok := any(obj).(object)
	if !ok || obj == nil {
		return nil, fmt.Errorf("update %s: no object given", r.plural)
	}
	return r.do(ctx, r.request(http.MethodPut).Name(o.GetName()).SubResource(subresource...).Body(o))
}

func (r Resource[T]) do(ctx context.Context, req *rest.Request) (*T, error) {
	out := new(T)
	o, ok := any(out).(object)
	if !ok {
		return nil, fmt.Errorf("%T is not an API object", out)
	}
	if err := r.call(ctx, req, o); err != nil {
		return nil, err
	}
	return out, nil
}

// call sends a request, and decodes the answer unless into is nil.
func (r Resource[T]) call(ctx context.Context, req *rest.Request, into runtime.Object) error {
	switch {
	case r.broken != nil:
		return r.broken
	case into == nil:
		return req.Do(ctx).Error()
	}
	return req.Do(ctx).Into(into)
}

func (r Resource[T]) list(ctx context.Context, opts metav1.ListOptions) (items []*T, _ metav1.ListInterface, _ error) {
	l := r.newList()
	if err := r.call(ctx, r.request(http.MethodGet).VersionedParams(&opts, r.params), l); err != nil {
		return nil, nil, err
	}
	field, _ := meta.GetItemsPtr(l) // Its error leaves field nil.
	values, ok := field.(*[]T)
	if !ok {
		return nil, nil, fmt.Errorf("%T is not a list of %s", l, r.plural)
	}
	items = make([]*T, len(*values))
	for i, v := range *values {
		items[i] = &v // a copy, so that keeping one item does not keep the whole list
	}
	return items, l, nil
}
