package protocol

import "testing"

func TestStall(t *testing.T) {
	for name, c := range map[string]struct {
		second int
		next   Record
		want   bool
	}{
		"a blip":                         {47, renewal(10), false},
		"as long as the shortest permit": {48, renewal(10), true},
		"the API was down for all":       {300, renewal(12), true},
		"the observer alone lost it":     {300, renewal(60), false},
		"the Lease is gone":              {48, Record{}, true},
	} {
		var s Stall
		if s.Read(at(0), renewal(10)) {
			t.Fatal("the first read found a stall")
		}
		if got := s.Read(at(c.second), c.next); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
		if s.Read(at(c.second+1), renewal(70)) {
			t.Errorf("%s: it outlasted new renewals", name)
		}
	}
}
