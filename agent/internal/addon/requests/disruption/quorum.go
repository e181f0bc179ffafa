package disruption

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// Answers holds what nodes, by name, have said about their members of etcd since they were asked.
type Answers map[string]core.EtcdAnswer

// judgeQuorum says whether etcd keeps its quorum without the node. It takes the size of
// the quorum from etcd, and counts only voters that other nodes have found healthy, so a
// member that no node answers for counts as down.
func judgeQuorum(node *corev1.Node, peers []*corev1.Node, answers Answers) Verdict {
	var view core.EtcdAnswer
	for _, answer := range answers {
		if answer.Health != core.EtcdVoting {
			continue
		}
		if view.Health != "" && (answer.Membership != view.Membership || answer.Voters != view.Voters) {
			return verdict(Unknown, ReasonEtcdUnknown, "the members of etcd disagree on who they are; one may be joining or leaving")
		}
		view = answer
	}

	healthy, doubtful := map[string]bool{}, 0
	var notes []string
	for _, peer := range peers {
		answer, answered := answers[peer.Name]
		switch {
		case answer.Health == core.EtcdVoting:
			healthy[answer.Member] = true
		case answer.Health == core.EtcdLearning:
			notes = append(notes, "the member on "+peer.Name+" is a learner")
		case answer.Health == core.EtcdDown:
			notes = append(notes, "the member on "+peer.Name+" is down: "+answer.Problem)
		case answered:
			doubtful++
			notes = append(notes, peer.Name+" cannot tell: "+answer.Problem)
		case !ready(peer):
			notes = append(notes, peer.Name+" is not ready, and does not answer")
		default:
			doubtful++
			notes = append(notes, "the agent on "+peer.Name+" does not answer")
		}
	}
	delete(healthy, answers[node.Name].Member)
	why := strings.Join(append([]string{""}, notes...), "; ")

	quorum := view.Voters/2 + 1
	switch {
	case view.Voters <= 0:
		return verdict(Unknown, ReasonEtcdUnknown, "no node has found a healthy member of etcd%s", why)
	case len(healthy) >= quorum:
		return verdict(Yes, ReasonWithinBudget, "etcd needs %d of its %d voters, and has that many healthy without this node", quorum, view.Voters)
	case len(healthy)+doubtful >= quorum:
		return verdict(Unknown, ReasonEtcdUnknown, "etcd needs %d of its %d voters, and is known to have %d healthy without this node%s", quorum, view.Voters, len(healthy), why)
	}
	return verdict(No, ReasonQuorumAtRisk, "etcd needs %d of its %d voters, and has %d healthy without this node%s", quorum, view.Voters, len(healthy), why)
}
