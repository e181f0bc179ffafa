package disruption

import (
	"testing"
	"time"
)

func TestOrders(t *testing.T) {
	for name, c := range map[string]struct {
		slot          Slot
		fence, reboot bool
	}{
		"ordered":         {Slot{Node: "a", NodeUID: "u", Ordered: true}, true, false},
		"only reserved":   {Slot{Node: "a", NodeUID: "u"}, false, false},
		"another node":    {Slot{Node: "b", NodeUID: "u", Ordered: true}, false, false},
		"an earlier Node": {Slot{Node: "a", NodeUID: "old", Ordered: true, Reboot: true, Boot: "boot"}, false, false},
		"a reboot":        {Slot{Node: "a", NodeUID: "u", Ordered: true, Reboot: true, Boot: "boot"}, true, true},
		"taken back":      {Slot{Node: "a", NodeUID: "u", Ordered: true, Boot: "boot"}, true, false},
		"an earlier boot": {Slot{Node: "a", NodeUID: "u", Ordered: true, Reboot: true, Boot: "old"}, true, false},
	} {
		if fence, reboot := Orders([]Slot{c.slot}, "a", "u", "boot"); fence != c.fence || reboot.Reboot != c.reboot {
			t.Errorf("%s: got %t and %+v", name, fence, reboot)
		}
	}
}

func TestServerRebootsOnlyOnAVerdictThatItHasSeenBegin(t *testing.T) {
	order := func(verdicts int) Slot { return Slot{Request: "r", Reboot: true, Verdicts: verdicts} }
	for name, c := range map[string]struct {
		earlier, later Slot
		want           bool
	}{
		"a worker":                  {order(0), order(0), true},
		"no verdict since":          {order(4), order(4), false},
		"one, which may be old":     {order(4), order(5), false},
		"two":                       {order(4), order(6), true},
		"two, and then a refusal":   {order(4), Slot{Request: "r", Verdicts: 6}, false},
		"those of another request":  {order(4), Slot{Request: "s", Reboot: true, Verdicts: 6}, false},
		"labelled in the meanwhile": {order(0), order(1), false},
	} {
		if got := c.later.Confirms(c.earlier); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestBellChangesWithTheNodesOwnOrders(t *testing.T) {
	bell := func(slots ...Slot) string { return Bell(slots, "a") }
	fence, other := Slot{Request: "r", Node: "a", Ordered: true}, Slot{Request: "s", Node: "b", Ordered: true}
	reserved, reboot, again, renewed := fence, fence, fence, fence
	reserved.Ordered, reboot.Reboot, again.Since, renewed.Verdicts = false, true, time.Unix(1, 0), 1
	if got := bell(other, reserved); got != "" || bell(fence) == "" {
		t.Errorf("got %q with no order, and %q with one", got, bell(fence))
	}
	if bell(reboot) == bell(fence) || bell(again) == bell(fence) {
		t.Error("a new order does not ring")
	}
	if bell(other, fence) != bell(fence) || bell(renewed) != bell(fence) {
		t.Error("it rings with no new order")
	}
}
