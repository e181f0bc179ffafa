package core

import (
	"cmp"
	"slices"
)

// This file chooses a node's jury. The choice decides which failures the node rides out.
// No pod runs twice whichever jury it is.

// skipTerms is for how many terms a candidate that did not answer is passed over.
const skipTerms = 12

// seatJury decides whom the node sends heartbeats to, and returns the jury that
// its next write should name. An agent is named only while it answers, and
// loses its seat only to a better one or when its own Lease shows it gone.
func (a *Agent) seatJury(now Instant) Jury {
	t, current := a.timing(), a.offer.Jury
	shortlist := &a.peers.shortlist
	a.peers.skipSilent(now, t, current)
	a.peers.refreshShortlist(now, a.self, t, current)

	// staying are the jurors who keep their claim to a seat, active those of them
	// who show life, and absent the rest of the jury.
	var absent Jury
	staying, active := make(Jury, 0, MaxJury), make(Jury, 0, MaxJury)
	for _, seat := range current {
		peer := a.peers.find(seat.Node)
		if peer == nil || peer.gone(now, t) {
			absent = append(absent, seat)
			continue
		}
		seat.ID, seat.Zone = peer.ID, a.peers.zone(seat)
		staying = append(staying, seat)
		if !peer.idle(t) {
			active = append(active, seat)
		}
	}

	wished := shortlist.pick(&shortlist.wished, append(a.peers.candidates(now, current), active...))
	a.peers.keep(now, a.bond.Juries, current, a.wanted.Jury, wished)
	var ready Jury
	for _, candidate := range wished {
		if _, seated := current.seat(candidate.Node); !seated {
			if peer := a.peers.find(candidate.Node); now.Since(peer.answered) < t.Suspect {
				ready = append(ready, Juror{candidate.Node, peer.ID, candidate.Zone})
			}
		}
	}

	next := shortlist.pick(&shortlist.next, slices.Concat(ready, active))
	if len(active) < len(staying) {
		if full := shortlist.pickJury(slices.Concat(ready, staying)); len(full) > len(next) {
			next = full
		}
	}
	// A node that is down to one living juror still stops when it is cut off, which
	// is better than disarming. An absent juror keeps the seat that makes it a jury.
	if short := a.minJury() - len(next); len(next) > 0 && short > 0 && len(absent) >= short {
		next = append(next, absent[:short]...)
		next.sort()
	}

	// While a change is unacknowledged the node answers to both juries. A third
	// would only add ways to lose the permit, as would a jury that is not answering.
	third := len(a.bond.Juries) > 1 && !a.bond.answersTo(next)
	silent := len(next) > 0 && a.bond.Armed && now.Since(a.peers.answeredAt(next)) >= t.Suspect && len(absent) == 0
	if third || silent {
		return current
	}
	return next
}

func (a *Agent) minJury() int {
	if a.settings.TwoNodes {
		return 1
	}
	return 2
}

// candidates lists the members that could take a seat. A juror whose Lease
// showed it gone becomes one again by answering.
func (p *peerSet) candidates(now Instant, jury Jury) []Juror {
	candidates := make([]Juror, 0, len(p.shortlist.members)+len(jury))
	for _, m := range p.shortlist.members {
		if _, seated := jury.seat(m.Node); !seated && now >= p.shunned[m.Node] {
			candidates = append(candidates, Juror{Node: m.Node, Zone: m.Zone})
		}
	}
	return candidates
}

// skipSilent makes room for other candidates. Where there is room for all, it
// keeps asking them all, so that a small cluster finds a node again at once.
func (p *peerSet) skipSilent(now Instant, t Timing, jury Jury) {
	for node, until := range p.shunned {
		if now >= until || len(p.members) <= MaxJury {
			delete(p.shunned, node)
		}
	}
	if len(p.members) <= MaxJury {
		return
	}
	for _, peer := range p.list {
		if _, seated := jury.seat(peer.Node); !seated && peer.silent(now, t.Term) {
			p.shunned[peer.Node] = now.Add(skipTerms * t.Term)
		}
	}
}

func (p *peerSet) zone(seat Juror) string {
	for _, m := range p.shortlist.members {
		if m.Node == seat.Node {
			return m.Zone
		}
	}
	return seat.Zone
}

// keep makes the members of the given juries the node's peers.
func (p *peerSet) keep(now Instant, bound []Jury, more ...Jury) {
	juries := append(more, bound...)
	p.list = slices.DeleteFunc(p.list, func(peer *peer) bool { return !seatedInAny(peer.Node, juries) })
	for _, jury := range juries {
		for _, juror := range jury {
			p.ask(now, juror)
		}
	}
}

func seatedInAny(node NodeName, juries []Jury) bool {
	return slices.ContainsFunc(juries, func(jury Jury) bool {
		_, seated := jury.seat(node)
		return seated
	})
}

// tinyZone is how many times smaller than the cluster a zone may be and still get
// its turn at the seats of every jury. It bounds the juries that one agent serves.
const tinyZone = 16

// zoning is where a node stands among the zones of its cluster.
type zoning struct {
	node NodeName
	zone string
	// sizes counts the nodes of each zone, and total all of them.
	sizes map[string]int
	total int
}

// dominant reports whether the node's zone is too much of the cluster to depend
// on the rest: the loss of one smaller zone, or of a few nodes, would fence it.
func (z zoning) dominant() bool {
	own := z.sizes[z.zone]
	largerOfTwo := len(z.sizes) <= 2 && 2*own > z.total
	return largerOfTwo || 3*own > 2*z.total
}

// pickJury chooses the node's jury among the candidates. The choice is by
// rendezvous hashing, so one candidate more or less changes one seat or so, and
// the work of serving is spread evenly.
//
// Seats go to the other zones in turn. The node's own zone gets fewer than
// Grants of them, or a zone that is cut off would keep granting itself. A
// dominant zone is the exception, and gets enough to do just that.
// Where the other zones cannot fill two seats, zones are ignored.
func (z zoning) pickJury(candidates []Juror) Jury {
	own, others, tiny := z.rank(candidates)
	var jury Jury
	if z.dominant() {
		half := min(len(own), MaxJury/2)
		jury = slices.Concat(own[:half], others, own[half:], tiny)
		jury = jury[:min(len(jury), MaxJury)]
	} else {
		jury = append(others, tiny...)
		jury = jury[:min(len(jury), MaxJury)]
		spread := len(jury) >= 2
		for seated, juror := range own {
			grown := append(jury, juror)
			couldGrantItself := spread && seated+1 >= grown.Grants()
			if len(grown) > MaxJury || couldGrantItself {
				break
			}
			jury = grown
		}
	}
	jury.sort()
	return jury
}

// rank orders the candidates of the node's own zone, of the other zones, and of
// those that are tiny. Zones take turns.
func (z zoning) rank(candidates []Juror) (own, others, tiny Jury) {
	type ranked struct {
		Juror
		score uint64
		turn  int
	}
	all := make([]ranked, len(candidates))
	for i, c := range candidates {
		all[i] = ranked{Juror: c, score: affinity(z.node, c.Node)}
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.Node, b.Node)) })
	turns := map[string]int{}
	for i, r := range all {
		all[i].turn = turns[r.Zone]
		turns[r.Zone]++
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(a.turn, b.turn) })
	for _, r := range all {
		// A zone that gossip has lost altogether is not tiny: its jurors keep their rank.
		switch size := z.sizes[r.Zone]; {
		case r.Zone == z.zone:
			own = append(own, r.Juror)
		case size > 0 && size*tinyZone < z.total:
			tiny = append(tiny, r.Juror)
		default:
			others = append(others, r.Juror)
		}
	}
	return own, others, tiny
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

// shortlist is all that seating needs of the membership. It is made once for each change,
// so the work of a heartbeat does not grow with the cluster.
type shortlist struct {
	zoning
	takenAt Instant
	// members has the depth best of each zone, and the node's peers.
	members []Member
	depth   int
	// wished and next remember the two picks that each heartbeat repeats.
	wished, next pick
}

type pick struct {
	from []Juror
	jury Jury
}

func (r *shortlist) pick(last *pick, candidates []Juror) Jury {
	if !slices.Equal(candidates, last.from) {
		*last = pick{candidates, slices.Clip(r.pickJury(candidates))}
	}
	return last.jury
}

func (p *peerSet) meet(members []Member) { p.members, p.membersChanged = members, true }

// refreshShortlist brings the shortlist up to date. In a large cluster a node with a full jury takes
// in changes once a renewal: each may move a seat, which costs a save and a write.
func (p *peerSet) refreshShortlist(now Instant, self Self, t Timing, jury Jury) {
	// Of a zone's best, some are shunned and some are seated already.
	needed := len(p.shunned) + 2*MaxJury
	content := len(jury) == MaxJury && p.shortlist.total > 2*MaxJury && now.Since(p.shortlist.takenAt) < t.Renewal
	outdated := p.membersChanged && !content
	if outdated || p.shortlist.depth < needed || p.shortlist.zone != self.Zone {
		p.shortlist, p.membersChanged = p.newShortlist(now, self, needed+MaxJury), false
	}
}

func (p *peerSet) newShortlist(now Instant, self Self, depth int) shortlist {
	type scored struct {
		Member
		score uint64
	}
	type zone struct {
		size int
		best []scored
	}
	r := shortlist{zoning: zoning{node: self.Node, zone: self.Zone, sizes: map[string]int{}}, takenAt: now, depth: depth}
	zones := map[string]*zone{self.Zone: {size: 1}}
	for _, m := range p.members {
		if m.Node == self.Node {
			continue
		}
		z := zones[m.Zone]
		if z == nil {
			z = &zone{}
			zones[m.Zone] = z
		}
		z.size++
		if p.find(m.Node) != nil {
			r.members = append(r.members, m)
		} else if score := affinity(self.Node, m.Node); len(z.best) < depth || score < z.best[depth-1].score {
			i, _ := slices.BinarySearchFunc(z.best, score, func(s scored, score uint64) int { return cmp.Compare(s.score, score) })
			z.best = slices.Insert(z.best[:min(len(z.best), depth-1)], i, scored{m, score})
		}
	}
	for name, z := range zones {
		r.sizes[name], r.total = z.size, r.total+z.size
		for _, s := range z.best {
			r.members = append(r.members, s.Member)
		}
	}
	return r
}
