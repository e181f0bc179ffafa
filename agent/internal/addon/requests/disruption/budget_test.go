package disruption

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// cluster has a node for each letter, and the verdict is on the first.
//
//	w worker   n not ready   t tainted   c cordoned   r has a slot   o had a slot under an old UID
//	p has reserved a slot
//
// Capitals are control-plane nodes, by their member of etcd:
//
//	V voting   L learner   D down   U cannot tell   S silent   N silent and not ready
//	R voting, with a slot   M voting, with another view of the members   = the first node's member
//	B voting, and back from a requested fence   G silent, not ready, and gone after one   T silent and tainted
func cluster(letters string, voters int) (Budget, Answers) {
	b, answers := Budget{Policy: config.Default().Requests}, Answers{}
	for i, letter := range letters {
		name := fmt.Sprint("node-", i)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
		if letter < 'a' {
			node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}
		if letter != 'n' && letter != 'N' && letter != 'G' {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
		node.Spec.Taints, _ = marks.Taints(node, core.Marks{Tainted: letter == 't' || letter == 'T'})
		node.Spec.Unschedulable = letter == 'c'
		switch letter {
		case 'r', 'R':
			b.Slots = append(b.Slots, Slot{Node: name, NodeUID: node.UID, Ordered: true})
		case 'p':
			b.Slots = append(b.Slots, Slot{Node: name, NodeUID: node.UID})
		case 'B', 'G':
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
				Type: marks.Partitioned, Status: corev1.ConditionTrue, Reason: string(core.ReasonRequested),
			})
		case 'o':
			b.Slots = append(b.Slots, Slot{Node: name, NodeUID: "old"})
		}
		switch letter {
		case 'V', 'R', 'B':
			answers[name] = core.EtcdAnswer{Health: core.EtcdVoting, Member: name, Voters: voters}
		case 'M':
			answers[name] = core.EtcdAnswer{Health: core.EtcdVoting, Member: name, Voters: voters, Membership: "other"}
		case '=':
			answers[name] = answers["node-0"]
		case 'L':
			answers[name] = core.EtcdAnswer{Health: core.EtcdLearning}
		case 'D':
			answers[name] = core.EtcdAnswer{Health: core.EtcdDown, Problem: "stopped"}
		case 'U':
			answers[name] = core.EtcdAnswer{Health: core.EtcdUnknown, Problem: "no certificate"}
		}
		trim(node)
		b.Nodes = append(b.Nodes, node)
	}
	return b, answers
}

func TestWorkersShareMaxUnavailable(t *testing.T) {
	one, two := config.Share{Value: 1}, config.Share{Value: 2}
	for _, c := range []struct {
		nodes   string
		limit   config.Share
		want    Answer
		message string
	}{
		{"www", one, Yes, "1 of 3 workers"},
		{"wrw", one, No, "node-1 (requested)"},
		{"wnw", one, No, "node-1 (not ready)"},
		{"wtw", one, No, "node-1 (isolated)"},
		{"wcw", one, No, "node-1 (cordoned)"},
		{"wow", one, Yes, ""},
		{"wRN", one, Yes, "1 of 1 worker"},
		{"wrw", two, Yes, "would make 2"},
		{"wrn", two, No, "node-1 (requested) and node-2 (not ready)"},
		{"rnn", one, Yes, "already"},
		{"pww", one, Yes, "would make 1"},
		{"pnw", one, No, "node-1 (not ready)"},
		{"wpw", one, No, "node-1 (requested)"},
		{"nnn", one, Yes, ""},
		{"nrw", one, No, "node-1"},
		{"cnw", one, No, "node-1"},
		{"nww", config.Share{}, No, "maxUnavailable is 0"},
		{"wrww", config.Share{Value: 50, Percent: true}, Yes, "2 of 4"},
		{"wrwVVV", config.Share{Value: 50, Percent: true}, No, "1 of 3"},
	} {
		b, _ := cluster(c.nodes, 3)
		b.Policy.MaxUnavailable = c.limit
		if got := b.Judge(b.Nodes[0], nil); got.Answer != c.want || !strings.Contains(got.Message, c.message) {
			t.Errorf("%s within %v: got %+v, want %s and %q", c.nodes, c.limit, got, c.want, c.message)
		}
	}
}

func TestServersKeepTheQuorum(t *testing.T) {
	answerOf := map[Reason]Answer{ReasonWithinBudget: Yes, ReasonEtcdUnknown: Unknown, ReasonQuorumAtRisk: No, ReasonControlPlaneBusy: No, ReasonLastControlPlane: No}
	for _, c := range []struct {
		nodes  string
		voters int
		want   Reason
	}{
		{"Vw", 1, ReasonLastControlPlane},
		{"VV", 2, ReasonQuorumAtRisk},
		{"VVVrn", 3, ReasonWithinBudget},
		{"VVD", 3, ReasonQuorumAtRisk},
		{"DVV", 3, ReasonWithinBudget},
		{"NVV", 3, ReasonWithinBudget},
		{"VVN", 3, ReasonQuorumAtRisk},
		{"VVVV", 4, ReasonWithinBudget},
		{"VVVD", 4, ReasonQuorumAtRisk},
		{"VVVVD", 5, ReasonWithinBudget},
		{"VVVDD", 5, ReasonQuorumAtRisk},
		{"VVVVVD", 6, ReasonWithinBudget},
		{"VVVVDD", 6, ReasonQuorumAtRisk},
		{"VVL", 2, ReasonQuorumAtRisk},
		{"VVVL", 3, ReasonWithinBudget},
		{"LVV", 2, ReasonWithinBudget},
		// A member whose Node is gone still raises the quorum.
		{"VVV", 4, ReasonQuorumAtRisk},
		{"VV=", 3, ReasonQuorumAtRisk},
		{"VVS", 3, ReasonEtcdUnknown},
		{"VVU", 3, ReasonEtcdUnknown},
		{"UUU", 3, ReasonEtcdUnknown},
		{"VVM", 3, ReasonEtcdUnknown},
		{"VVVVS", 5, ReasonWithinBudget},
		{"VRVVV", 5, ReasonControlPlaneBusy},
		{"VBVVV", 5, ReasonControlPlaneBusy},
		{"VGVVV", 5, ReasonWithinBudget},
		{"BVV", 3, ReasonWithinBudget},
		{"RVV", 3, ReasonWithinBudget},
		{"RVD", 3, ReasonQuorumAtRisk},
	} {
		b, answers := cluster(c.nodes, c.voters)
		got := b.Judge(b.Nodes[0], func([]*corev1.Node, func(Answers) bool) (Answers, error) { return answers, nil })
		if got.Reason != c.want || got.Answer != answerOf[c.want] {
			t.Errorf("%s with %d voters: got %+v, want %s", c.nodes, c.voters, got, c.want)
		}
	}
}

func TestOneMemberCannotDecideByAnsweringFirst(t *testing.T) {
	b, all := cluster("VVV", 3)
	all["node-1"] = core.EtcdAnswer{Health: core.EtcdVoting, Member: "reset", Voters: 1, Membership: "its own"}
	got := b.Judge(b.Nodes[0], func(_ []*corev1.Node, enough func(Answers) bool) (Answers, error) {
		if first := (Answers{"node-1": all["node-1"]}); enough(first) {
			return first, nil
		}
		return all, nil
	})
	if got.Answer != Unknown {
		t.Errorf("got %+v", got)
	}
}

func TestExternalEtcdIsNotAsked(t *testing.T) {
	refused := func([]*corev1.Node, func(Answers) bool) (Answers, error) { return nil, errors.New("forbidden") }
	for nodes, want := range map[string]Reason{"SS": ReasonWithinBudget, "SN": ReasonLastControlPlane, "TN": ReasonLastControlPlane, "SRS": ReasonControlPlaneBusy} {
		b, _ := cluster(nodes, 0)
		b.Policy.Etcd.External = true
		if got := b.Judge(b.Nodes[0], refused); got.Reason != want {
			t.Errorf("%s: got %+v, want %s", nodes, got, want)
		}
	}
	b, _ := cluster("VVV", 3)
	if got := b.Judge(b.Nodes[0], refused); got.Answer != Unknown {
		t.Errorf("when etcd cannot be asked: got %+v", got)
	}
}
