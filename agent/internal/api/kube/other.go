package kube

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// Object is an API object of which the caller declares only what it needs: a custom
// resource, or a kind whose Go types are not worth their room in the binary. Fields that
// Spec and Status leave out are dropped on reading, so change others' objects by Patch.
type Object[Spec, Status any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec,omitzero"`
	Status            Status `json:"status,omitzero"`
}

// DeepCopyObject makes it a runtime.Object.
func (o *Object[Spec, Status]) DeepCopyObject() runtime.Object { return CopyJSON(o) }

// CopyJSON copies an object through its JSON, which is all there is to one that was
// read from the API. It returns nil for one that has no JSON.
func CopyJSON[T any](in *T) *T {
	out := new(T)
	if data, err := json.Marshal(in); err != nil || json.Unmarshal(data, out) != nil {
		return nil
	}
	return out
}

type objectList[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

func (l *objectList[T]) DeepCopyObject() runtime.Object { return CopyJSON(l) }

// Kind names a kind of object as the API does.
type Kind struct{ Group, Version, Name, Plural string }

// Objects gives the objects of a kind that Client has no method for, as JSON. The
// namespace is empty for all of them, and for a kind that has none.
func Objects[T any, P interface {
	*T
	object
}](c *Client, kind Kind, namespace string) Resource[T] {
	version := schema.GroupVersion{Group: kind.Group, Version: kind.Version}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind(kind.Name), P(new(T)))
	scheme.AddKnownTypeWithName(version.WithKind(kind.Name+"List"), new(objectList[T]))
	metav1.AddToGroupVersion(scheme, version)

	cfg := *c.config
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	group, err := c.group(cfg, version)
	if err != nil {
		// Requests are still put together, but call sends none of them.
		group, err = c.core, fmt.Errorf("build API client for %s: %w", kind.Plural, err)
	}
	return Resource[T]{c, group, runtime.NewParameterCodec(scheme), kind.Plural, namespace, func() list { return new(objectList[T]) }, err}
}

// Other is [Objects], and also returns the error with which every call would fail.
func Other[T any, P interface {
	*T
	object
}](c *Client, kind Kind, namespace string) (Resource[T], error) {
	r := Objects[T, P](c, kind, namespace)
	return r, r.broken
}
