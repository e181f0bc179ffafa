package doctor

import (
	"maps"
	"slices"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// gaps adds one finding for each cause that agents give for a gap.
func (p patient) gaps(f *findings, reason core.Reason, result Result, fix string) {
	alike := map[string][]core.NodeName{}
	for _, node := range p.report.Nodes {
		for _, gap := range node.Gaps {
			if gap.Reason == reason {
				alike[gap.Detail] = append(alike[gap.Detail], node.Name)
			}
		}
	}
	for _, detail := range slices.Sorted(maps.Keys(alike)) {
		f.add(result, fix, "%s: %s.", table.List(alike[detail], 3), standing.Explain(reason, detail))
	}
}

func (p patient) kernel() []Finding {
	f := findings{check: Kernel}
	p.gaps(&f, core.ReasonNoKernelDeadline, Warning, "Use Linux 5.11 or later with cgroup v2, and let the agent call bpf. Or configure a watchdog.")
	return f.or("No agent has failed to put its deadline into the kernel.")
}

func (p patient) reboots() []Finding {
	f := findings{check: Reboots}
	p.gaps(&f, core.ReasonNoBootHold, Warning, "Let the agent write its unit to /etc/systemd/system, or run the agent itself under systemd.")
	return f.or("No agent has failed to prepare the hold for its next boot.")
}

// restore checks the one step that picket adds to an etcd restore. Only an agent that has
// the API can show that it was left out, and the danger is to the nodes that do not.
func (p patient) restore() []Finding {
	f := findings{check: Restore}
	p.gaps(&f, core.ReasonRestored, Failed, "An old Lease can release pods that still run. Delete them all, and the agents write new ones: "+
		p.Kubectl(p.Namespace, "delete leases -l "+codec.StateLabel))
	return f.or("No agent has found its Lease restored from a backup.")
}
