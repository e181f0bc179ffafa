package core

import (
	"cmp"
	"slices"
)

// MaxJury is the size of a full jury.
const MaxJury = 6

// Juror is one seat in a jury.
type Juror struct {
	Node NodeName `json:"node"`
	ID   JurorID  `json:"id"`
	Zone string   `json:"zone,omitempty"`
}

// Jury is the set of agents that grant a node its permit, sorted by name.
type Jury []Juror

// Grants is how many jurors must grant to extend the permit.
func (j Jury) Grants() int { return max((len(j)+1)/2, 1) }

// Votes is how many jurors must vote to release the node. Grants + Votes
// exceeds the size of the jury, so the two sets always share a juror.
func (j Jury) Votes() int { return max(len(j)-j.Grants()+1, 1) }

func (j Jury) seat(node NodeName) (Juror, bool) {
	for _, juror := range j {
		if juror.Node == node {
			return juror, true
		}
	}
	return Juror{}, false
}

func (j Jury) sort() {
	slices.SortFunc(j, func(a, b Juror) int { return cmp.Compare(a.Node, b.Node) })
}
