package standing

import (
	"fmt"
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// Hearing is one node's word on the agents that it exchanges heartbeats with.
type Hearing struct {
	Hears   []core.NodeName `json:"hears"`
	Unheard []core.NodeName `json:"unheard"`
}

func newHearing(partners []core.NodeName, silent []core.Silence) *Hearing {
	h := &Hearing{Hears: []core.NodeName{}, Unheard: []core.NodeName{}}
	for _, silence := range silent {
		h.Unheard = append(h.Unheard, silence.Node)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(partners))) {
		if !slices.Contains(h.Unheard, name) {
			h.Hears = append(h.Hears, name)
		}
	}
	return h
}

func fillHearing(nodes []Node, leases map[core.NodeName]Entry) {
	// partners has each node's jurors, and the nodes whose juror it is.
	partners := map[core.NodeName][]core.NodeName{}
	exists := map[core.NodeName]bool{}
	for _, node := range nodes {
		exists[node.Name] = true
		for _, juror := range node.Jury {
			partners[node.Name], partners[juror] = append(partners[node.Name], juror), append(partners[juror], node.Name)
		}
	}
	for i, node := range nodes {
		lease := leases[node.Name]
		// The last word of a node that is cut off is from before the cut, when all was well.
		deaf := lease.CountJurors(leases, func(_ core.Juror, juror Entry) bool { return juror.Missing(lease.Node) })
		cutOffUnawares := lease.Trouble == 0 && !lease.Held && deaf > len(lease.Jury)/2
		outdated := lease.Renewed != lease.Revision || cutOffUnawares
		if lease.Outlook.Backstop == "" || lease.stale() || lease.AgentLeft() || outdated {
			continue
		}
		h := newHearing(partners[node.Name], lease.Outlook.Unheard)
		gone := func(name core.NodeName) bool { return !exists[name] }
		nodes[i].Hearing = &Hearing{slices.DeleteFunc(h.Hears, gone), slices.DeleteFunc(h.Unheard, gone)}
	}
}

// Break is a node that nobody hears, or a link that fails in one direction or both.
type Break struct {
	// Silent is not heard by the Listeners.
	Silent    core.NodeName
	Listeners []core.NodeName
	// Total means that nobody else hears it, and Mutual that it does not hear its one listener either.
	Total, Mutual bool
}

// Breaks sums up who does not hear whom, the nodes that nobody hears first.
func (r Report) Breaks() []Break {
	deafTo, heard := map[core.NodeName][]core.NodeName{}, map[core.NodeName]bool{}
	for _, node := range r.Nodes {
		if node.Hearing == nil {
			continue
		}
		for _, name := range node.Hearing.Hears {
			heard[name] = true
		}
		for _, name := range node.Hearing.Unheard {
			deafTo[name] = append(deafTo[name], node.Name)
		}
	}
	total := func(name core.NodeName) bool { return !heard[name] && len(deafTo[name]) > 1 }

	var lost, links []Break
	for _, node := range r.Nodes {
		if total(node.Name) {
			lost = append(lost, Break{Silent: node.Name, Listeners: deafTo[node.Name], Total: true})
			continue
		}
		for _, listener := range deafTo[node.Name] {
			mutual := slices.Contains(deafTo[listener], node.Name)
			// A link that fails both ways is listed once, and not at all if nobody hears its other end.
			if first := !total(listener) && listener < node.Name; !mutual || first {
				links = append(links, Break{Silent: node.Name, Listeners: []core.NodeName{listener}, Mutual: mutual})
			}
		}
	}
	return append(lost, links...)
}

// String is a sentence without its full stop.
func (b Break) String() string {
	listeners := table.List(b.Listeners, 3)
	switch {
	case b.Total:
		return fmt.Sprintf("Nobody hears %s, according to %s", b.Silent, listeners)
	case b.Mutual:
		return fmt.Sprintf("%s and %s do not hear each other", listeners, b.Silent)
	}
	return fmt.Sprintf("%s does not hear %s", listeners, b.Silent)
}
