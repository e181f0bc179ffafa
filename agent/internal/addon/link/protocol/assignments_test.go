package protocol

import "testing"

// upstream reads once a second, and renews the Leases of the clusters a and b.
type upstream struct {
	Snapshot
	second int
	last   map[string]Record
}

// settledUpstream has been running for longer than any wait.
func settledUpstream() *upstream {
	u := &upstream{last: map[string]Record{}}
	u.until("a", Assignment{})
	return u
}

// until repeats a reading until it confirms the workload for the cluster, and returns
// how many seconds that took, or -1. The zero Assignment is a workload that is gone.
func (u *upstream) until(cluster string, a Assignment) int {
	for took := range 100 {
		if u.read(cluster, a) {
			return took
		}
	}
	return -1
}

func (u *upstream) read(cluster string, a Assignment) (confirms bool) {
	assignments := map[Key]Assignment{}
	if a.UID != "" {
		assignments["w"] = a
	}
	u.second++
	u.Snapshot = u.Next(at(u.second), at(u.second), assignments, timing)
	confirmed, _ := u.Confirm(cluster, u.last[cluster], timing)
	u.last[cluster] = Record{Confirmed: confirmed}
	return len(confirmed) > 0
}

func TestRule4(t *testing.T) {
	const wait = 70
	nothing, restart := func(*upstream) {}, func(u *upstream) { u.Snapshot = Snapshot{} }
	for name, c := range map[string]struct {
		meanwhile func(*upstream)
		next      Assignment
		want      int
	}{
		"it stays":                        {nothing, Assignment{"a", "1", 0}, 0},
		"it stays, across a restart":      {restart, Assignment{"a", "1", 0}, 0},
		"it comes straight back":          {func(u *upstream) { u.read("a", Assignment{"", "1", 1}) }, Assignment{"a", "1", 1}, 0},
		"it may have been elsewhere":      {nothing, Assignment{"a", "1", 2}, wait},
		"it moves":                        {nothing, Assignment{"b", "1", 1}, wait},
		"it moves, across a restart":      {restart, Assignment{"b", "1", 1}, wait},
		"it is made anew":                 {nothing, Assignment{"b", "2", 0}, wait},
		"it is made anew after a moment":  {func(u *upstream) { u.read("a", Assignment{}) }, Assignment{"b", "2", 0}, wait},
		"it is made anew, with a restart": {restart, Assignment{"b", "2", 0}, wait},
		"it is made anew in place":        {restart, Assignment{"a", "2", 0}, wait},
		"it is made anew much later":      {func(u *upstream) { u.until("a", Assignment{}) }, Assignment{"b", "2", 0}, 0},
		"it is made anew after a gap":     {func(u *upstream) { u.until("a", Assignment{}); u.second += 31 }, Assignment{"b", "2", 0}, wait},
	} {
		u := settledUpstream()
		if took := u.until("a", Assignment{"a", "1", 0}); took != 0 {
			t.Fatalf("a new workload waited %d s", took)
		}
		c.meanwhile(u)
		if took := u.until(c.next.Cluster, c.next); took != c.want {
			t.Errorf("%s: confirmed after %d s, want %d", name, took, c.want)
		}
	}
}

func TestOnlyTheAssignedClusterIsConfirmed(t *testing.T) {
	u := settledUpstream()
	u.until("a", Assignment{"a", "1", 0})
	for _, a := range []Assignment{{"", "1", 1}, {"b", "1", 1}, {}} {
		if took := u.until("a", a); took != -1 || u.Cluster("w") != a.Cluster {
			t.Errorf("%+v: confirmed after %d s, and taken to be on %q", a, took, u.Cluster("w"))
		}
	}
	u.read("b", Assignment{"b", "1", 1})
	if confirmed, waiting := u.Confirm("b", Record{}, timing); len(confirmed) != 0 || waiting != 1 {
		t.Errorf("%d are confirmed and %d wait, want one to wait", len(confirmed), waiting)
	}
}
