package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

var restraint = core.Restraint{
	Running: []core.PodUID{"db"}, Paused: []core.PodUID{"bare"}, Killed: []core.PodUID{"gone"},
	Free: []core.PodUID{"strict", "exempt", "orphan"}, Unknown: true, Until: boot.Add(time.Minute),
}

type actions = map[core.PodUID]core.Action

func orders(t *testing.T, what string, order core.Order, want actions) {
	t.Helper()
	for uid, want := range want {
		equal(t, string(uid)+" "+what, action(order, uid), want)
	}
}

func TestRestraintHoldsOnlyWhatItNames(t *testing.T) {
	n := armed(t, db, bare, strict, exempt)
	n.restrain(restraint)
	n.run(tick)
	want := actions{"db": core.Run, "bare": core.Pause, "gone": core.Kill, "strict": core.Run, "exempt": core.Run, "orphan": core.Run, "unknown": core.Pause}
	orders(t, "now", n.out.Order, want)
	want["db"] = core.Pause
	orders(t, "after a lapse", n.out.Lapse.Order, want)
	n.want(core.Armed, "")

	n.restrain(core.Restraint{})
	n.run(tick)
	equal(t, "pods named without a link", len(n.out.Order.Pods), 0)
	equal(t, "others without a link", n.out.Order.Others, core.Run)
}

func TestRestraintNeverSoftensAFence(t *testing.T) {
	n := armed(t, db, bare, strict, exempt)
	n.restrain(restraint)
	n.run(tick)
	want := actions{"db": core.Discard, "bare": core.Kill, "gone": core.Discard, "strict": core.Discard, "exempt": core.Run, "orphan": core.Discard, "unknown": core.Discard}
	orders(t, "by the guard", n.out.OnExpiry, want)
	n.isolate()
	n.until("the fence", n.fenced)
	orders(t, "by the agent", n.out.Order, want)
	orders(t, "after a lapse", n.out.Lapse.Order, want)
}

func TestOrderIsGivenAgainOnlyAfterADeadline(t *testing.T) {
	n := armed(t, db, bare)
	n.restrain(restraint)
	n.run(tick)
	serial := n.out.Order.Serial
	n.restrain(restraint)
	n.run(tick)
	equal(t, "the serial", n.out.Order.Serial, serial)
	// The link has been renewed just as the guard may have paused the pod.
	renewed := restraint
	renewed.Until = restraint.Until.Add(time.Minute)
	n.run(restraint.Until.Since(n.now))
	n.restrain(renewed)
	n.run(tick)
	equal(t, "the serial after the deadline", n.out.Order.Serial, serial+1)
}
