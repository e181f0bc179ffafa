package kube

import "context"

// ListTrimmed reads every object in pages, and has trim cut each down before the next
// page is read. So a large set takes little memory, and few of the API's seats.
func (r Resource[T]) ListTrimmed(ctx context.Context, trim func(*T)) ([]*T, error) {
	m := mirror[T]{Resource: r, Handler: Handler[T]{Trim: trim}}
	all, _, err := m.listAll(ctx)
	return all, err
}
