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

// pickJury chooses the jury of a node among the candidates. The choice is by
// rendezvous hashing, so one candidate more or less changes one seat or so, and
// the work of serving is spread evenly.
//
// Seats go to the other zones in turn. The node's own zone gets fewer than
// Grants of them, or a zone that is cut off would keep granting itself. Where
// that leaves fewer than two seats, zones are ignored.
func pickJury(node NodeName, zone string, candidates []Juror) Jury {
	type ranked struct {
		Juror
		score uint64
		turn  int
	}
	all := make([]ranked, len(candidates))
	for i, c := range candidates {
		all[i] = ranked{Juror: c, score: affinity(node, c.Node)}
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.Node, b.Node)) })
	turns := map[string]int{}
	for i := range all {
		all[i].turn = turns[all[i].Zone]
		turns[all[i].Zone]++
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(a.turn, b.turn) })

	var jury, own Jury
	for _, r := range all {
		switch {
		case r.Zone == zone:
			own = append(own, r.Juror)
		case len(jury) < MaxJury:
			jury = append(jury, r.Juror)
		}
	}
	spread := len(jury) >= 2
	for seated, juror := range own {
		grown := append(jury, juror)
		if len(grown) > MaxJury || spread && seated+1 >= grown.Grants() {
			break
		}
		jury = grown
	}
	jury.sort()
	return jury
}

func (j Jury) sort() {
	slices.SortFunc(j, func(a, b Juror) int { return cmp.Compare(a.Node, b.Node) })
}

// affinity is FNV-1a over both names, mixed so that names which differ only in
// their last digit rank independently.
func affinity(node, candidate NodeName) uint64 {
	h := uint64(14695981039346656037)
	for _, name := range [...]NodeName{node, "/", candidate} {
		for i := range len(name) {
			h = (h ^ uint64(name[i])) * 1099511628211
		}
	}
	h = (h ^ h>>32) * 0x9e3779b97f4a7c15
	return h ^ h>>29
}
