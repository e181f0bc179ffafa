package standing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/codec"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/marks"
)

// clockSlack is how far a node's wall clock may lag before its Lease looks stale.
const clockSlack = 30 * time.Second

// Cluster is what the API says.
type Cluster struct {
	Nodes  []*corev1.Node
	Leases []*coordinationv1.Lease
	// Controllers is the number of controller pods that are ready.
	Controllers int
}

type entry struct {
	core.Lease
	err error
	age time.Duration
}

// Report judges every node. The time serves only to give the Leases' ages.
func (c Cluster) Report(now time.Time) Report {
	leases := map[core.NodeName]entry{}
	inPods := false
	for _, object := range c.Leases {
		var e entry
		if e.Lease, e.err = codec.DecodeLease(object); object.Spec.RenewTime != nil {
			e.age = max(now.Sub(object.Spec.RenewTime.Time), 0)
		}
		leases[core.NodeName(object.Name)] = e
		inPods = inPods || e.AgentPod != ""
	}

	report := Report{Version: version, Nodes: []Node{}}
	exposed := 0
	for _, object := range c.Nodes {
		node := judgeNode(object, leases)
		if node.Protected = node.Reason == ""; !node.Protected {
			exposed++
		}
		report.Nodes = append(report.Nodes, node)
	}
	slices.SortFunc(report.Nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })

	switch total := len(report.Nodes); {
	case len(leases) == 0:
		report.Summary = "No node is protected: no agent has written a Lease. Is picket installed?"
	case exposed > 0 || total == 0:
		report.Summary = fmt.Sprintf("%d of %d nodes are not protected.", exposed, total)
	case inPods && c.Controllers == 0:
		report.Summary = "No controller is ready: a node that is cut off would stop its pods, and nothing would release them."
	default:
		report.Protected, report.Summary = true, fmt.Sprintf("All %d nodes are protected.", total)
	}
	return report
}

func judgeNode(object *corev1.Node, leases map[core.NodeName]entry) Node {
	marked := marks.Read(object)
	node := Node{Name: core.NodeName(object.Name), State: Absent, Tainted: marked.Tainted, Jury: []core.NodeName{}}
	lease, found := leases[node.Name]
	switch {
	case !found:
		node.fault(ReasonNoAgent, "no agent has written a Lease for it")
		return node
	case lease.err != nil:
		node.fault(ReasonUnreadable, lease.err.Error())
		return node
	}
	node.State, node.Jury, node.AgeSeconds = lease.State, Names(lease.Jury), lease.age.Round(100*time.Millisecond).Seconds()
	node.Incomplete, node.WouldFence = lease.Incomplete, lease.WouldFence

	if lease.Reason == core.ReasonNoJury || lease.Reason == core.ReasonGossipLost {
		lease.Detail = gossipHint(lease, leases)
	}
	if lease.State == core.Disarmed || lease.Incomplete {
		node.judge(true, lease.Reason, lease.Detail, 0)
	}
	if lease.Settling != "" {
		node.fault(lease.Settling, "it has resumed, but "+marks.Explain(lease.Settling))
	}
	recovered := lease.State == core.Armed && !lease.Held && lease.Trouble == 0 && !reported(lease, leases)
	if marked.Partitioned != "" && recovered {
		node.fault(ReasonHoldDown, fmt.Sprintf("it is readmitted once it has been stable for %s", lease.Timing.HoldDown(lease.Fences)))
	} else if marked.Partitioned != "" {
		node.fault(marked.Partitioned, marks.Condition(object, marks.Partitioned).Message)
	}
	node.judge(lease.State != core.Armed || lease.Held, lease.Reason, lease.Detail, lease.Trouble)

	switch voters := voters(lease, leases); {
	case lease.BootID != core.BootID(object.Status.NodeInfo.BootID) || lease.NodeUID != core.NodeUID(object.UID):
		node.fault(core.ReasonRebooted, marks.Explain(core.ReasonRebooted))
	case lease.stale():
		node.fault(ReasonStale, fmt.Sprintf("its Lease was last written %s ago", lease.age.Round(time.Second)))
	case marked.Tainted:
		node.fault(ReasonHoldDown, "it still has the taint "+marks.IsolatedTaint)
	case voters < lease.Jury.Votes():
		node.fault(core.ReasonTooFewVotes, fmt.Sprintf("%d of its jurors can vote, and releasing it takes %d", voters, lease.Jury.Votes()))
	}
	return node
}

func (e entry) stale() bool { return e.age > 3*e.Timing.Renewal+clockSlack }

// voters counts the jurors that could vote on the node, going by their Leases.
func voters(lease entry, leases map[core.NodeName]entry) int {
	n := 0
	for _, seat := range lease.Jury {
		juror := leases[seat.Node]
		if juror.Juror == seat.ID && !juror.stale() && juror.Reason != core.ReasonStopped && juror.State != core.Revoked {
			n++
		}
	}
	return n
}

// reported reports whether most of the node's jurors say that it is in trouble.
func reported(lease entry, leases map[core.NodeName]entry) bool {
	n := 0
	for _, seat := range lease.Jury {
		if slices.ContainsFunc(leases[seat.Node].Reports, func(r core.Report) bool { return r.Node == lease.Node && r.Reason != "" }) {
			n++
		}
	}
	return n > len(lease.Jury)/2
}

// gossipHint names the likely cause of an agent's not being answered.
func gossipHint(lease entry, leases map[core.NodeName]entry) string {
	others, alike := 0, 0
	for name, other := range leases {
		if name != lease.Node && other.err == nil && other.Reason != core.ReasonStopped {
			others++
			if other.KeyID == lease.KeyID {
				alike++
			}
		}
	}
	switch {
	case alike < others:
		return fmt.Sprintf("its gossip key %s differs from that of %d other agents", lease.KeyID, others-alike)
	case others == 1:
		return "there is one other agent, which takes the setting twoNodes"
	case others == 0:
		return "there is no other agent"
	}
	return fmt.Sprintf("is port %d, UDP and TCP, open between the nodes?", lease.Address.Port())
}
