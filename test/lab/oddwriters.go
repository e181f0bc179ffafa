package lab

import (
	"context"

	"github.com/picket-dev/picket/test/lab/witness"
)

// CreateWriter creates a writer that is not expected to start. It has no Service, and First is empty.
func (ns *Namespace) CreateWriter(ctx context.Context, spec Writer) (*Workload, error) {
	w := &Workload{Namespace: ns.Name, Name: spec.Name}
	return w, ns.create(ctx, spec.Kind, w.Name, spec.template(w))
}

// StartHostWriter starts a writer that is a process of the host, in no pod, and
// waits for its first write. The caller ends it by its PID.
func (ns *Namespace) StartHostWriter(ctx context.Context, n *Node, name string) (w *Workload, pid int, err error) {
	w = &Workload{Namespace: ns.Name, Name: name}
	if pid, err = n.Spawn(name, "workload", "write", "-witness="+w.file()); err != nil {
		return nil, 0, err
	}
	first, err := w.Await(ctx, "a write", func(witness.Record) bool { return true })
	w.First = first.By
	return w, pid, err
}
