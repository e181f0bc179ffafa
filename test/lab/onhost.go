package lab

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/test/lab/witness"
)

// StartOnHost runs the workload program with these arguments as a process of the host, in
// no pod, and waits for its first write or answer. The caller ends it by its PID.
func (ns *Namespace) StartOnHost(ctx context.Context, n *Node, name string, args ...string) (w *Workload, pid int, err error) {
	w = &Workload{Namespace: ns.Name, Name: name}
	if pid, err = n.Spawn(name, slices.Concat([]string{"workload"}, args, []string{"-witness=" + w.file()})...); err != nil {
		return nil, 0, err
	}
	first, err := w.Await(ctx, "a write or an answer", func(r witness.Record) bool { return r.Event == witness.Write || r.Event == witness.Answer })
	w.First = first.By
	return w, pid, err
}

// NodePort opens the writer's Service on every node, and returns its TCP address on this one.
func (ns *Namespace) NodePort(ctx context.Context, w *Workload, n *Node) (string, error) {
	service, err := ns.cluster.Client.CoreV1().Services(ns.Name).Patch(ctx, w.Name, types.MergePatchType, []byte(`{"spec":{"type":"NodePort"}}`), metav1.PatchOptions{})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s:%d", n.IP(), service.Spec.Ports[0].NodePort), nil
}
