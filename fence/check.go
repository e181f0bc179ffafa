package fence

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/proc"
	"github.com/picket-dev/picket/fence/internal/runtime"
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
	if _, err := os.Stat(f.host("/proc/1/mountinfo")); err != nil {
		return fmt.Errorf("missing privilege: cannot read the host's mounts: %w", err)
	}
	if err := checkCapabilities(); err != nil {
		return err
	}
	return f.checkRuntime(ctx, inv.Pods)
}

func checkCapabilities() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	for _, c := range []struct {
		bit  uint
		need string
	}{
		{unix.CAP_KILL, "CAP_KILL, to kill pods"},
		{unix.CAP_NET_ADMIN, "CAP_NET_ADMIN, to cut their network"},
		{unix.CAP_SYS_PTRACE, "CAP_SYS_PTRACE, to find their network namespaces"},
	} {
		if sets[0].Effective&(1<<c.bit) == 0 {
			return errors.New("missing privilege: " + c.need)
		}
	}
	return nil
}

func (f *Fence) checkRuntime(ctx context.Context, pods []cgroups.Pod) error {
	running := map[string]bool{}
	for _, pod := range pods {
		if tasks, _ := pod.Tasks(); len(tasks) > 0 {
			running[pod.UID] = true
		}
	}
	session, err := runtime.Open(ctx, f.cfg.HostRoot, f.cfg.RuntimeSocket, running)
	if errors.Is(err, runtime.ErrTimeout) {
		return err
	} else if err != nil {
		return fmt.Errorf("wrong socket: %w", err)
	}
	defer session.Close()
	if len(running) > 0 && !session.Runs(running) {
		return fmt.Errorf("wrong socket: the containerd at %s runs none of this node's pods", session.Socket)
	}
	// The report has the result when Check returns, so that a node does not arm before it knows.
	f.placed.judge(ctx, session)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() == nil {
		f.pass(false)
	}
	return nil
}
