package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/table"
)

// fenceCheck sorts an error of the fence's own check by the cause that it names.
func fenceCheck(problem string) Check {
	if strings.Contains(problem, "wrong socket") {
		return Runtime
	}
	return Cgroups
}

func fenceFix(problem string) string {
	switch {
	case fenceCheck(problem) == Runtime:
		return "Start containerd, or set runtimeSocket to the socket that the kubelet uses, and restart the agent."
	case strings.Contains(problem, "missing privilege"):
		return "Run the agent as root, with hostPID and the securityContext of the shipped chart or unit."
	}
	return "Use Linux 5.3 or later with the pids controller (and on cgroup v1 the freezer), and a kubelet with cgroupsPerQOS."
}

func (p patient) fenceFaults(f *findings) {
	p.each(f.check, func(nodes string, first standing.Node) {
		f.add(Failed, fenceFix(first.Detail), "%s: %s", nodes, first.Detail)
	})
}

func (p patient) runtime() []Finding {
	f := findings{check: Runtime}
	p.fenceFaults(&f)
	runs := map[string][]string{}
	for _, node := range p.Nodes {
		runtime := node.Status.NodeInfo.ContainerRuntimeVersion
		runs[runtime] = append(runs[runtime], node.Name)
	}
	runtimes := slices.Sorted(maps.Keys(runs))
	for _, runtime := range runtimes {
		if !strings.HasPrefix(runtime, "containerd://") {
			f.add(Failed, "Move the node to containerd, the only runtime that picket supports.", "%s: the runtime is %q.", table.List(runs[runtime], 3), runtime)
		}
	}
	return f.or("Nodes run %s.", table.List(runtimes, 2))
}

func (p patient) cgroups() []Finding {
	f := findings{check: Cgroups}
	p.fenceFaults(&f)
	var old []string
	for _, node := range p.Nodes {
		var major, minor int
		if _, err := fmt.Sscanf(node.Status.NodeInfo.KernelVersion, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 3) {
			old = append(old, node.Name)
		}
	}
	if len(old) > 0 {
		f.add(Warning, "Upgrade the kernel, unless the agent arms: vendors backport what it needs.", "%s: the kernel is older than Linux 5.3.", table.List(old, 3))
	}
	if len(p.Leases) == 0 {
		f.add(Unknown, "On a node, run: picket doctor --local", "No agent has tried its node's cgroups.")
	}
	return f.or("No agent has failed to freeze and limit a scratch cgroup.")
}
