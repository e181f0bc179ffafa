package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// requested returns a node that has fenced on request, and has been revoked.
func requested(t *testing.T, pods ...core.Pod) *node {
	t.Helper()
	n := armed(t, pods...)
	n.request(core.RequestOrdered)
	n.until("the fence is published", func() bool { return n.lease.State == core.Fenced })
	equal(t, "the Lease's reason", n.lease.Reason, core.ReasonRequested)
	n.revoke(core.ReleasedPod{UID: "released", Deleted: true})
	n.run(time.Minute)
	n.want(core.Revoked, core.ReasonRequested)
	return n
}

func TestRequestedFenceLastsUntilItIsWithdrawn(t *testing.T) {
	n := requested(t, core.Pod{UID: "bare", Mode: core.ModeFence})
	equal(t, "a bare pod", action(n.out.Order, "bare"), core.Kill)
	n.request(core.RequestWithdrawn)
	n.run(2 * suspect)
	n.want(core.Armed, "")
	equal(t, "a bare pod", action(n.out.Order, "bare"), core.Run)
}

func TestRequestedFenceOutlastsRestartAndReboot(t *testing.T) {
	for _, boot := range []core.BootID{"boot", "next"} {
		n := requested(t)
		if boot != n.start.Self.BootID {
			n.start.Self.BootID, n.out.Guard = boot, core.Guard{}
		}
		n.restart()
		n.meet("j1", "j2", "j3", "j4")
		n.SetPods(n.now, nil)
		n.run(time.Minute)
		n.want(core.Revoked, core.ReasonRequested)
		equal(t, "resumed", n.told(core.EventResumed), false)
		equal(t, "the Lease's boot", n.lease.BootID, boot)
	}
}

func TestRequestHoldsAFenceThatHadAnotherCause(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.until("it fences", n.fenced)
	n.request(core.RequestOrdered)
	n.heal()
	n.run(time.Minute)
	n.want(core.Fenced, core.ReasonIsolated)
	equal(t, "resumed", n.told(core.EventResumed), false)
}

func TestNodeThatMustNotFenceIgnoresARequest(t *testing.T) {
	for name, forbid := range map[string]func(*node){
		"dry run":   func(n *node) { n.SetSettings(core.Settings{Timing: timing, DryRun: true}) },
		"stopping":  func(n *node) { n.Signal(n.now) },
		"suspended": func(n *node) { n.SetSuspension(core.Suspension{InForce: true}); n.run(tick) },
		"unfit":     func(n *node) { n.SetFault(n.now, core.ReasonBadConfig, "it is bad"); n.run(tick) },
	} {
		t.Run(name, func(t *testing.T) {
			n := armed(t)
			forbid(n)
			n.request(core.RequestOrdered)
			n.survives(time.Minute)
		})
	}
}

func TestSuspensionWaitsForTheEndOfARequest(t *testing.T) {
	n := requested(t)
	n.SetSuspension(core.Suspension{InForce: true})
	n.run(time.Minute)
	n.want(core.Revoked, core.ReasonRequested)
	n.request(core.RequestWithdrawn)
	n.run(2 * suspect)
	n.want(core.Disarmed, core.ReasonSuspended)
}

func TestRequestedFenceRunsPinnedPodsWhileTheNodeHasTheAPI(t *testing.T) {
	n := requested(t, core.Pod{UID: "network", Mode: core.ModeFence, Pinned: true, Owned: true})
	equal(t, "with the API", action(n.out.Order, "network"), core.Run)
	n.isolate()
	took := n.until("it is stopped", func() bool { return action(n.out.Order, "network") == core.Kill })
	between(t, "without the API it ran for", took, 0, term)
}
