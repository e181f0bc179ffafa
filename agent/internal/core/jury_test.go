package core_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// cluster returns n members in each of the zones.
func cluster(n int, zones ...string) []core.Member {
	var members []core.Member
	for _, zone := range zones {
		for i := range n {
			members = append(members, core.Member{Node: core.NodeName(fmt.Sprintf("%snode-%d", zone, i)), Zone: zone})
		}
	}
	return members
}

// juryOf returns the jury that one of the members arms with.
func juryOf(t *testing.T, self core.Member, members []core.Member) core.Jury {
	t.Helper()
	n := newNode(t)
	n.start.Self.Node, n.start.Self.Zone = self.Node, self.Zone
	n.restart()
	n.SetPods(n.now, nil)
	others := slices.DeleteFunc(slices.Clone(members), func(m core.Member) bool { return m == self })
	for _, m := range others {
		n.peers[m.Node] = &peer{}
	}
	n.SetMembers(others)
	n.run(2 * time.Second)
	n.want(core.Armed, "")
	return n.lease.Jury
}

func seats(jury core.Jury, zone string) int {
	return len(slices.DeleteFunc(slices.Clone(jury), func(j core.Juror) bool { return j.Zone != zone }))
}

func TestGrantsAndVotesAlwaysShareAJuror(t *testing.T) {
	for size, want := range [core.MaxJury + 1][2]int{{1, 1}, {1, 1}, {1, 2}, {2, 2}, {2, 3}, {3, 3}, {3, 4}} {
		jury := make(core.Jury, size)
		equal(t, fmt.Sprint("grants and votes of ", size), [2]int{jury.Grants(), jury.Votes()}, want)
		equal(t, fmt.Sprint("they overlap in ", size), jury.Grants()+jury.Votes() > size, true)
	}
}

func TestJuryIsEveryOtherNodeUpToSix(t *testing.T) {
	for size := 3; size <= 9; size++ {
		members := cluster(size, "")
		equal(t, fmt.Sprint("jurors among ", size), len(juryOf(t, members[0], members)), min(size-1, core.MaxJury))
	}
}

func TestJuryIgnoresTheOrderOfMembersAndANewcomerTakesOneSeatAtMost(t *testing.T) {
	members := cluster(21, "")
	for _, self := range members[:20] {
		before := juryOf(t, self, members[:20])
		reversed := slices.Clone(members[:20])
		slices.Reverse(reversed)
		equalAll(t, "in another order", juryOf(t, self, reversed), before...)
		for _, juror := range juryOf(t, self, members) {
			if !slices.Contains(before, juror) && juror.Node != members[20].Node {
				t.Errorf("%s: the newcomer brought in %s", self.Node, juror.Node)
			}
		}
	}
}

func TestJuryDutyIsSpreadEvenly(t *testing.T) {
	members, duty := cluster(100, ""), map[core.NodeName]int{}
	for _, self := range members {
		for _, juror := range juryOf(t, self, members) {
			duty[juror.Node]++
		}
	}
	for node, subjects := range duty {
		if subjects > 3*core.MaxJury {
			t.Errorf("%s serves %d nodes, and the mean is %d", node, subjects, core.MaxJury)
		}
	}
}

func TestZoneThatIsCutOffCannotKeepItselfAlive(t *testing.T) {
	for _, members := range [][]core.Member{cluster(2, "a", "b"), cluster(3, "a", "b"), cluster(2, "a", "b", "c"), cluster(5, "a", "b", "c"),
		slices.Concat(cluster(3, "a"), cluster(1, "b", "c"))} {
		for _, self := range members {
			if jury := juryOf(t, self, members); seats(jury, self.Zone) >= jury.Grants() {
				t.Errorf("%s of %d nodes could live on its own zone: %v", self.Node, len(members), jury)
			}
		}
	}
}

func TestOtherZonesShareTheSeatsEvenly(t *testing.T) {
	members := slices.Concat(cluster(5, "a", "b"), cluster(9, "c"))
	jury := juryOf(t, members[0], members)
	equal(t, "seats of b and c", [2]int{seats(jury, "b"), seats(jury, "c")}, [2]int{3, 3})
}

func TestTwoNodesArmOnlyWithTheSetting(t *testing.T) {
	n := newNode(t)
	n.meet("j1")
	n.run(time.Minute)
	n.want(core.Disarmed, core.ReasonNoJury)
	n.SetSettings(core.Settings{Timing: timing, TwoNodes: true})
	n.run(time.Second)
	n.want(core.Armed, "")
}

func TestNodeArmsOnlyOnceItsJuryGrants(t *testing.T) {
	n := newNode(t)
	n.set(peer{withholds: true})
	n.run(time.Minute)
	n.want(core.Disarmed, core.ReasonNoJury)
	n.heal()
	n.run(time.Second)
	n.want(core.Armed, "")
}

func TestJurorLosesItsSeatOnlyWhenItsLeaseShowsItGone(t *testing.T) {
	n := armed(t)
	n.set(peer{deaf: true, stuckAt: n.now}, "j4")
	n.run(long)
	equal(t, "jurors after a silence", len(n.lease.Jury), 4)
	delete(n.peers, "j4")
	n.run(2 * renewal)
	equal(t, "jurors once its Lease is deleted", len(n.lease.Jury), 3)
}

// A few control-plane nodes elsewhere must not hold every worker's permit.
func TestDominantZoneCanKeepItselfAlive(t *testing.T) {
	for _, members := range [][]core.Member{
		slices.Concat(cluster(3, "a"), cluster(2, "b")),
		slices.Concat(cluster(10, "a"), cluster(3, "")),
		slices.Concat(cluster(10, "a"), cluster(1, "b", "c", "d")),
	} {
		for _, self := range members[:3] {
			if jury := juryOf(t, self, members); seats(jury, "a") < jury.Grants() || len(jury) != min(len(members)-1, core.MaxJury) {
				t.Errorf("%s of %d nodes depends on the minority: %v", self.Node, len(members), jury)
			}
		}
	}
}

func TestTinyZoneDoesNotServeTheWholeCluster(t *testing.T) {
	members := slices.Concat(cluster(30, "a", "b"), cluster(2, "tiny"))
	taken := 0
	for _, self := range members[:10] {
		jury := juryOf(t, self, members)
		taken += seats(jury, "tiny")
		if seats(jury, "a") >= jury.Grants() {
			t.Errorf("%s could live on its own zone: %v", self.Node, jury)
		}
	}
	if taken > 4 {
		t.Errorf("the tiny zone has %d seats in 10 juries", taken)
	}
}
