package fence

import (
	"context"
	"errors"
	"slices"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// Check proves that this node can be fenced, or names the cause why not. It
// touches no pod.
func (f *Fence) Check(ctx context.Context) error {
	if err := proc.Check(); err != nil {
		return err
	}
	tree, err := cgroups.Open(f.host("/sys/fs/cgroup"))
	if err != nil {
		return err
	}
	inv, err := tree.Scan()
	if err != nil {
		return err
	}
	if err := tree.Probe(inv); err != nil {
		return err
	}
	own := tree.Own(inv.Pods)
	sees := func(pod cgroups.Pod) bool {
		tasks, _ := pod.Tasks()
		return pod.UID != own && len(tasks) > 0 && tasks[len(tasks)-1] > 0
	}
	if !slices.ContainsFunc(inv.Pods, sees) && slices.ContainsFunc(inv.Pods, cgroups.Pod.Hidden) {
		return errors.New("missing privilege: the pods' processes are outside picket's PID namespace; it needs hostPID")
	}
	return ctx.Err()
}
