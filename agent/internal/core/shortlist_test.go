package core

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func membersIn(zones map[string]int) (members []Member) {
	for zone, size := range zones {
		for i := range size {
			members = append(members, Member{Node: NodeName(fmt.Sprint(zone, i)), Zone: zone})
		}
	}
	return members
}

func TestShortlistSeatsTheJuryThatTheWholeMembershipWould(t *testing.T) {
	const now = Instant(time.Hour)
	self := Self{Node: "a0", Zone: "a"}
	for _, zones := range []map[string]int{{"a": 500}, {"a": 300, "b": 300, "c": 300}, {"a": 800, "b": 40, "c": 2}, {"a": 3, "b": 2}} {
		p := peerSet{shunned: map[NodeName]Instant{}}
		p.meet(membersIn(zones))
		// Each round shuns the jury of the last, so that the shortlist has to deepen.
		for round := range 8 {
			var all []Juror
			for _, m := range p.members {
				if m.Node != self.Node && p.shunned[m.Node] == 0 {
					all = append(all, Juror{Node: m.Node, Zone: m.Zone})
				}
			}
			p.refreshShortlist(now, self, Timing{}, nil)
			want := zoning{self.Node, self.Zone, zones, len(p.members)}.pickJury(all)
			if got := p.shortlist.pick(&p.shortlist.wished, p.candidates(now, nil)); !slices.Equal(got, want) {
				t.Fatalf("%v, round %d: the jury is %v, want %v", zones, round, got, want)
			}
			if limit := len(zones) * (len(p.shunned) + 3*MaxJury); len(p.shortlist.members) > limit {
				t.Errorf("%v, round %d: the shortlist has %d members, over %d", zones, round, len(p.shortlist.members), limit)
			}
			for _, juror := range want {
				p.shunned[juror.Node] = now.Add(time.Minute)
			}
		}
	}
}

func TestShortlistWaitsARenewalOnlyWithAFullJuryInALargeCluster(t *testing.T) {
	const now = Instant(time.Hour)
	self, timing := Self{Node: "a0", Zone: "a"}, Timing{Renewal: 10 * time.Second}
	for _, c := range []struct {
		size, jury int
		after      time.Duration
		taken      bool
	}{
		{50, MaxJury, time.Second, false},
		{50, MaxJury, timing.Renewal, true},
		{50, MaxJury - 1, time.Second, true},
		{10, MaxJury, time.Second, true},
	} {
		var p peerSet
		p.meet(membersIn(map[string]int{"a": c.size}))
		p.refreshShortlist(now, self, timing, nil)
		p.meet(membersIn(map[string]int{"a": c.size + 1}))
		p.refreshShortlist(now.Add(c.after), self, timing, make(Jury, c.jury))
		if taken := p.shortlist.total == c.size+1; taken != c.taken {
			t.Errorf("%+v: the shortlist counts %d", c, p.shortlist.total)
		}
	}
}
