package addresses

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSuspects(t *testing.T) {
	for name, c := range map[string]struct {
		family
		commands, want string
	}{
		"a secondary":              {ipv4, "addr add 192.0.2.9/24 dev lan; route add default via 192.0.2.2", "192.0.2.9/24"},
		"in the host's subnet":     {ipv6, "addr add 2001:db8::9/64 dev lan nodad; route add default via 2001:db8::2", "2001:db8::9/64"},
		"a primary":                {ipv4, "addr add 198.51.100.1/24 dev lan; addr add 198.51.100.2/24 dev lan", "198.51.100.2/24"},
		"all that a link has":      {ipv4, "addr flush dev lan; addr add 192.0.2.8/32 dev lan; addr add 192.0.2.9/32 dev lan", ""},
		"the only one of a family": {ipv4, "addr add 2001:db8::9/128 dev lan nodad", ""},
		"the host's, added again":  {ipv4, "addr flush dev lan; addr add 192.0.2.9/32 dev lan; addr add 192.0.2.1/24 dev lan; route add default via 192.0.2.2", "192.0.2.9/32"},
		"a source in any table":    {ipv4, "addr add 192.0.2.9/32 dev lan; route add default dev lan src 192.0.2.9 table 7", ""},
		"the way to a gateway":     {ipv6, "addr add 2001:db8:1::1/64 dev lan nodad; route add default via 2001:db8:1::2", ""},
		"the way to two gateways":  {ipv4, "addr add 198.51.100.1/24 dev lan; route add default nexthop via 192.0.2.2 nexthop via 198.51.100.2", ""},
		"SLAAC":                    {ipv6, "addr add 2001:db8:1::1/64 dev lan mngtmpaddr; addr add 2001:db8:2::1/64 dev lan valid_lft 99 preferred_lft 99", ""},
		"not global":               {ipv4, "addr add 192.0.2.9/32 dev lan scope link; addr add 169.254.0.9/32 dev lan", ""},
		"with a peer":              {ipv4, "addr add 192.0.2.9 peer 198.51.100.1 dev lan", ""},
		"no ARP":                   {ipv4, "link set lan arp off; addr add 192.0.2.9/32 dev lan", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSegment(t, c.family)
			pod := s.pod()
			for command := range strings.SplitSeq(c.commands, ";") {
				s.ip(command)
			}
			h, err := survey()
			s.must(err)
			got, err := h.removable(h.addedAfter(pod.start(), readClocks()))
			s.must(err)
			if fmt.Sprint(got) != "["+c.want+"]" {
				t.Errorf("the suspects are %v, want [%s]", got, c.want)
			}
		})
	}
}

func TestTheClocksGiveTheKernelsStamp(t *testing.T) {
	s := newSegment(t, ipv4)
	before := readClocks()
	s.add(s.vip + s.single)
	after := readClocks()
	h, err := survey()
	s.must(err)
	stamp := h.entries[slices.IndexFunc(h.entries, func(e entry) bool { return e.ip().String() == s.vip })].Stamp
	if age := uint32(after.stamp) - stamp; uint64(age) > after.stamp-before.stamp+2 {
		t.Errorf("the stamp %d is not between %d and %d", stamp, before.stamp, after.stamp)
	}
}

func TestAfter(t *testing.T) {
	const day, wrap = 24 * 60 * 60 * 100, 1 << 32
	// The start is on the boot clock, and the other times leave suspends out.
	for name, c := range map[string]struct {
		now, added, start uint64
		want              bool
	}{
		"younger":                  {9000, 5010, 5000, true},
		"older":                    {9000, 4990, 5000, false},
		"too close to tell":        {9000, 5001, 5000, false},
		"older, before a suspend":  {9000, 4990, 5000 + day, false},
		"younger, across the wrap": {wrap + 2*day, wrap + day, wrap - day, true},
		"older, across the wrap":   {wrap + 2*day, wrap - day, wrap + day, false},
		"from the boot, long ago":  {wrap + 2*day, 3000, wrap - day, false},
		"younger, before the wrap": {wrap + day, wrap - day, wrap - 2*day, true},
	} {
		now := clocks{stamp: c.now, awake: time.Duration(c.now) * hundredth}
		if got := now.after(uint32(c.added), c.start); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
