package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

const maxBreaks = 5

func openPort(port uint16) string {
	return fmt.Sprintf("Open port %d, UDP and TCP, between the nodes in both directions.", port)
}

func freePort(port uint16) string {
	return fmt.Sprintf("Free port %d on the node (ss -lntup shows who has it), or set another gossipPort for all.", port)
}

// ports goes by the heartbeats themselves, which test the very path that matters.
func (p patient) ports() []Finding {
	f := findings{check: Ports}
	port := p.config.GossipPort
	p.faults(&f, func(node standing.Node) (Result, string) {
		switch {
		case node.Reason == core.ReasonGossipUnavailable:
			return Failed, freePort(port)
		case len(p.Leases) < 3 && !p.config.TwoNodes:
			return Failed, "Run agents on three nodes or more, or on two with twoNodes: true."
		case strings.Contains(node.Detail, "gossip key"):
			return Failed, "Give all agents the same keys."
		}
		return Failed, openPort(port)
	})
	breaks := p.report.Breaks()
	for _, b := range breaks[:min(len(breaks), maxBreaks)] {
		if b.Total {
			f.add(Failed, "Bring the node and its agent back. "+openPort(port), "%s.", b)
		} else {
			f.add(Failed, openPort(port), "%s.", b)
		}
	}
	if len(breaks) > maxBreaks {
		f.add(Failed, "See them all with: "+p.Picket("status --matrix"), "There are %d more such breaks.", len(breaks)-maxBreaks)
	}
	if len(f.list) == 0 && !slices.ContainsFunc(p.report.Nodes, func(n standing.Node) bool { return n.Hearing != nil }) {
		f.add(Unknown, "Run the agents, with dryRun if you like.", "No agent says whom it hears.")
	}
	return f.or("Every agent that reports hears all that it talks to.")
}

// keys compares fingerprints, and never shows a key.
func (p patient) keys(secret *corev1.Secret, err error) []Finding {
	f := findings{check: Keys}
	users := map[string][]core.NodeName{}
	for _, node := range p.report.Nodes {
		if lease := p.leases[node.Name]; lease.KeyID != "" && !lease.AgentLeft() && node.Reason != standing.ReasonStale {
			users[lease.KeyID] = append(users[lease.KeyID], node.Name)
		}
	}
	fix := fmt.Sprintf("The Secret %s needs, under %q, one base64 key of 32 bytes a line. A controller fills it when it is empty.", p.secret, gossipkey.SecretKey)
	p.faults(&f, func(standing.Node) (Result, string) { return Failed, fix })

	// listed has the fingerprints of the keys that the Secret lets an agent decrypt.
	var listed []string
	switch outcome := kube.Classify(err); outcome {
	case kube.OK:
		keys, err := gossipkey.Parse(secret.Data[gossipkey.SecretKey])
		if err != nil {
			f.add(Failed, fix, "The Secret %s is refused, so a new node cannot join: %v", p.secret, err)
		}
		for i := range keys {
			listed = append(listed, gossipkey.ID(keys[i:]))
		}
	case kube.NotFound:
		f.add(Warning, fix, "There is no Secret %s, so only a node with --gossip-key-file can join.", p.secret)
	default:
		f.unread("read the Secret "+p.secret, err)
	}

	ids := slices.Sorted(maps.Keys(users))
	var uses []string
	for _, id := range ids {
		uses = append(uses, fmt.Sprintf("%s on %s", id, table.List(users[id], 2)))
	}
	unlisted := slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(listed, id) })
	// With no list from the Secret, keys can be compared only with each other.
	switch canCompare := len(listed) > 0 || len(ids) > 1; {
	case unlisted && canCompare:
		f.add(Failed, "Give every agent the same list, in the Secret or in --gossip-key-file. An agent takes up a change by itself.",
			"Agents encrypt with a key that the Secret does not have: %s.", table.List(uses, 3))
	case len(ids) > 1:
		f.add(Warning, "Keep both keys in the Secret until all agents encrypt with the first. If a rotation was interrupted, run: "+p.Picket("rotate-key"),
			"Agents encrypt with different keys: %s.", table.List(uses, 3))
	}
	return f.or("The Secret has %s, and no agent uses another.", table.Count(len(listed), "key"))
}
