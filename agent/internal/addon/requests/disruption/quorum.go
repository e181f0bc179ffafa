package disruption

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon/requests/etcd"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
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

// questionAnnotation on a Node has its agent examine its member of etcd, and answer in
// its Lease. So etcd's certificates stay on their nodes, and asking takes only the API.
const questionAnnotation = "picket.dev/etcd-question"

const (
	pollTimeout = etcd.Timeout + 3*time.Second
	pollPause   = 250 * time.Millisecond
)

// Question returns the token in the Node's annotation. It goes into the node's
// Lease, so anything that [Ask] would not have written is ignored.
func Question(node *corev1.Node) string {
	token := node.Annotations[questionAnnotation]
	if len(token) > 64 || strings.Trim(token, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
		return ""
	}
	return token
}

// Poll asks the nodes about their members of etcd. It returns when all have
// answered, when the answers are enough, or when the rest are too late.
type Poll func(nodes []*corev1.Node, enough func(Answers) bool) (Answers, error)

// asking is a question to one node, and what its Lease had answered before, if that is known.
type asking struct {
	token, old string
	known      bool
}

// answeredBy reports whether an answer to the question is younger than the asking. Another
// asker's question that has replaced this one was asked later, so its answer serves as well.
func (a asking) answeredBy(question string, stands func() bool) bool {
	newer := a.known && question != "" && question != a.old
	return question == a.token || newer && stands()
}

// Ask returns the Poll that goes through the API. Any number may run at once.
func Ask(ctx context.Context, client *kube.Client, namespace string) Poll {
	read := func(name string) (_ core.EtcdAnswer, ok bool) {
		object, err := client.Leases(namespace).Get(ctx, name)
		if err != nil {
			return core.EtcdAnswer{}, false
		}
		lease, err := codec.DecodeLease(object)
		return lease.Etcd, err == nil
	}
	standing := func(name, question string) bool {
		node, err := client.Nodes().Get(ctx, name)
		return err == nil && Question(node) == question
	}
	return func(nodes []*corev1.Node, enough func(Answers) bool) (Answers, error) {
		token, before := rand.Text(), map[string]asking{}
		for _, node := range nodes {
			old, known := read(node.Name)
			before[node.Name] = asking{token, old.Question, known}
			if err := Annotate(ctx, client, node.Name, questionAnnotation, token); err != nil {
				return nil, err
			}
		}
		answers := Answers{}
		for began := time.Now(); len(answers) < len(nodes) && !enough(answers) && time.Since(began) < pollTimeout; {
			if !clock.Sleep(ctx, pollPause) {
				return nil, ctx.Err()
			}
			for name, asked := range before {
				answer, ok := read(name)
				if ok && asked.answeredBy(answer.Question, func() bool { return standing(name, answer.Question) }) {
					answers[name] = answer
					delete(before, name)
				}
			}
		}
		return answers, nil
	}
}

// Annotate sets one of this package's annotations on a Node. The empty value removes it.
func Annotate(ctx context.Context, client *kube.Client, node, key, value string) error {
	encoded := "null"
	if value != "" {
		encoded = fmt.Sprintf("%q", value)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, encoded)
	if _, err := client.Nodes().Patch(ctx, node, types.MergePatchType, patch); err != nil {
		return fmt.Errorf("annotating %s: %w", node, err)
	}
	return nil
}
