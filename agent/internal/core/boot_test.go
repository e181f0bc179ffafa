package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

var bootPods = []core.Pod{
	{UID: "db", Mode: core.ModeFence, Owned: true},
	{UID: "cache", Mode: core.ModePause, Owned: true},
	{UID: "cni", Mode: core.ModeExempt, Owned: true, Pinned: true},
}

// reboot cuts the power, and starts an agent before any pod.
func (n *node) reboot() {
	n.start.Self.BootID += "+"
	n.start.NoPods, n.out = true, core.Output{}
	n.restart()
	n.meet("j1", "j2", "j3", "j4")
}

// wantBootHold demands that only what a fence would spare may start, and that
// no volume is given up.
func (n *node) wantBootHold() {
	n.t.Helper()
	for uid, want := range map[core.PodUID]core.Action{"db": core.Kill, "cache": core.Kill, "unknown": core.Kill, "cni": core.Run} {
		equal(n.t, string(uid), action(n.out.Order, uid), want)
	}
}

func TestBootHoldOutlastsABlackoutWithoutAFence(t *testing.T) {
	n := armed(t, bootPods...)
	n.reboot()
	n.isolate()
	n.step()
	n.wantBootHold()
	n.survives(10 * time.Minute)
	n.wantBootHold()

	n.heal()
	n.until("the pods may start", func() bool { return action(n.out.Order, "db") == core.Run })
	equal(t, "the Lease's boot", n.lease.BootID, n.start.Self.BootID)
	between(t, "the permit", n.permit(), tick, term)
	n.survives(time.Minute)
}

func TestBootHoldEndsOnlyWithAnAcknowledgedWrite(t *testing.T) {
	for name, state := range map[string]api{"read": apiReadOnly, "lost answer": apiLosesAcks, "refusal": apiRefuses} {
		t.Run(name, func(t *testing.T) {
			n := armed(t, bootPods...)
			n.reboot()
			n.api = state
			n.set(peer{trouble: core.TroubleAPI})
			n.survives(20 * time.Second)
			n.wantBootHold()
		})
	}
}

func TestBootHoldOutlastsAnAcknowledgementThatGivesNoPermit(t *testing.T) {
	n := armed(t, bootPods...)
	n.reboot()
	n.api = apiSlow
	n.set(peer{deaf: true})
	n.run(term + time.Second)
	n.acknowledge()
	n.survives(tick)
	n.wantBootHold()
}

func TestBootHoldBecomesAFenceOnARevokedLease(t *testing.T) {
	n := armed(t, bootPods...)
	n.revoke(core.ReleasedPod{UID: "db"})
	n.reboot()
	for range 20 {
		if n.step(); action(n.out.Order, "db") == core.Run {
			t.Fatal("the released pod may start")
		}
	}
	n.want(core.Revoked, core.ReasonRevoked)
}

func TestBootHoldGivesWayToTheJuryWhenWritesCannotCommit(t *testing.T) {
	for name, state := range map[string]api{"webhook": apiReadOnly, "expired credentials": apiRefuses} {
		t.Run(name, func(t *testing.T) {
			n := armed(t, bootPods...)
			n.reboot()
			n.api = state
			n.set(peer{trouble: core.TroubleAPI, withholds: true})
			n.survives(2 * time.Minute)
			n.wantBootHold()

			n.set(peer{trouble: core.TroubleAPI})
			n.survives(time.Minute)
			equal(t, "db", action(n.out.Order, "db"), core.Run)
		})
	}
}

func TestBootHoldPassesToTheNextAgent(t *testing.T) {
	n := armed(t, bootPods...)
	n.reboot()
	n.isolate()
	n.run(time.Second)
	n.start.NoPods, n.start.Held = false, n.out.Order
	n.restart()
	n.survives(time.Minute)
	n.wantBootHold()
}

func TestNoBootHold(t *testing.T) {
	for name, prepare := range map[string]func(*node){
		"after a clean stop": func(n *node) {
			n.Signal(n.now)
			n.run(time.Second)
			n.reboot()
		},
		"once pods run": func(n *node) {
			n.start.Self.BootID, n.out = "later", core.Output{}
			n.restart()
		},
		"without a reboot": func(n *node) {
			n.start.NoPods = true
			n.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := armed(t, bootPods...)
			prepare(n)
			n.isolate()
			n.run(time.Second)
			equal(t, "db", action(n.out.Order, "db"), core.Run)
		})
	}
}
