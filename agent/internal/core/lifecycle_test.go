package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestThirdCrashDisarmsForAMinute(t *testing.T) {
	n := armed(t)
	n.start.Crashes = 2
	n.succeed()
	n.run(term)
	n.want(core.Armed, "")
	n.start.Crashes = 3
	n.succeed()
	n.run(50 * time.Second)
	n.want(core.Disarmed, core.ReasonCrashLoop)
	n.run(12 * time.Second)
	n.want(core.Armed, "")
}

func TestSuspensionDisarmsAndHidesNoFault(t *testing.T) {
	for fault, want := range map[core.Reason]core.Reason{
		"":                          core.ReasonSuspended,
		core.ReasonBadConfig:        core.ReasonBadConfig,
		core.ReasonFenceUnavailable: core.ReasonFenceUnavailable,
	} {
		n := armed(t)
		n.SetFault(n.now, fault, string(fault))
		n.SetSuspension(core.Suspension{InForce: true})
		n.run(2 * term)
		n.want(core.Disarmed, want)
	}
}

func TestWhichFaultsDisarm(t *testing.T) {
	for fault, want := range map[core.Reason]core.State{
		core.ReasonGuardUnavailable: core.Disarmed, core.ReasonGossipUnavailable: core.Disarmed, core.ReasonFenceUnavailable: core.Armed,
	} {
		n := armed(t)
		n.SetFault(n.now, fault, "it is broken")
		n.run(term - 2*tick)
		equal(t, string(fault)+" within a term", n.lease.State, core.Armed)
		n.run(time.Second)
		equal(t, string(fault)+" after a term", n.lease.State, want)
	}
}

func TestNodeArmsOnlyOnceItHasReadTheSuspensions(t *testing.T) {
	n := newNode(t)
	n.Agent = core.NewAgent(n.now, n.start)
	n.SetFault(n.now, core.ReasonFenceUnavailable, "")
	n.meet("j1", "j2", "j3", "j4")
	n.SetPods(n.now, nil)
	n.run(time.Minute)
	n.want(core.Disarmed, core.ReasonStarting)
	n.SetSuspension(core.Suspension{})
	n.run(time.Second)
	n.want(core.Armed, "")
}

// underSystemd returns a node whose agent runs in no pod, and has no anchor yet.
func underSystemd(t *testing.T) *node {
	n := newNode(t)
	n.start.Self.AgentPod = ""
	n.succeed()
	return n
}

// showAnchor has the API list one anchor, and the kernel hold another.
func (n *node) showAnchor(listed, present core.PodUID) {
	n.SetOwnPods(core.OwnPods{Anchors: []core.PodUID{listed}})
	n.present = []core.PodUID{present}
	n.run(2 * suspect)
}

func TestLabelledNodeArmsOnlyWithAnAnchor(t *testing.T) {
	n := underSystemd(t)
	n.run(term)
	n.want(core.Disarmed, core.ReasonStarting)
	n.ExpectAnchor(true)
	n.showAnchor("a", "other")
	n.want(core.Disarmed, core.ReasonStarting)
	n.showAnchor("a", "a")
	n.want(core.Armed, "")
	equal(t, "the pod in the Lease", n.lease.AgentPod, "a")

	n = underSystemd(t)
	n.ExpectAnchor(false)
	n.run(term)
	n.want(core.Armed, "")
}

func TestAnchorCountsOnlyOnceAWriteThatNamesItIsAcknowledged(t *testing.T) {
	for api, staysArmed := range map[api]bool{apiUp: false, apiLosesAcks: true} {
		n := underSystemd(t)
		n.ExpectAnchor(false)
		n.run(term)
		n.api = api
		n.showAnchor("a", "a")
		equal(t, "handed over", n.out.Handover.Anchor == "a", !staysArmed)
		n.api = apiRefuses
		n.showAnchor("", "other")
		equal(t, "armed after the anchor's end", n.out.Guard.Armed, staysArmed)
	}
}

func TestAnchorIsInheritedOnlyByAnArmedNode(t *testing.T) {
	n := underSystemd(t)
	n.out.Handover.Anchor = "stale"
	n.succeed()
	n.showAnchor("a", "a")
	equal(t, "the pod in the Lease", n.lease.AgentPod, "a")
	n.succeed()
	n.run(renewal)
	equal(t, "the same under the next agent", n.lease.AgentPod, "a")
}

func TestFencedAgentMakesWayOnlyForANewAnchor(t *testing.T) {
	n := underSystemd(t)
	n.showAnchor("old", "old")
	n.isolate()
	n.until("the fence", n.fenced)
	n.showAnchor("new", "old")
	equal(t, "before the new anchor runs", n.out.Handover, core.Handover{Stopping: true, Anchor: "old"})
	equal(t, "exit", n.out.Exit, false)
	n.showAnchor("new", "new")
	equal(t, "once it runs", n.out.Handover, core.Handover{Stopping: true})
	equal(t, "exit", n.out.Exit, true)
}

func TestOnlyADisarmedUnitLeavesWithoutItsLastWrite(t *testing.T) {
	for _, isArmed := range []bool{false, true} {
		n := underSystemd(t)
		n.ExpectAnchor(!isArmed)
		n.run(term)
		n.api = apiRefuses
		n.Signal(n.now)
		took := n.until("the exit", n.exits)
		if isArmed {
			between(t, "an armed one tries for", took, 20*time.Second, 21*time.Second)
		} else {
			between(t, "a disarmed one tries for", took, 3*time.Second, 4*time.Second)
		}
		equal(t, "the guard is armed", n.out.Guard.Armed, isArmed)
	}
}

func TestWhatAStandInLearnsFromTheAgentsBeforeIt(t *testing.T) {
	n := armed(t)
	n.api, n.install = apiRefuses, core.Install{Deleted: true}
	n.SetOwnPods(core.OwnPods{Listed: true})
	n.Signal(n.now)
	n.run(tick)
	for _, standIn := range []bool{true, false} {
		n.start.StandIn = standIn
		n.succeed()
		n.run(tick)
		equal(t, "the situation", n.Situation(), core.Situation{Stopping: standIn, Uninstall: standIn})
	}
}

func TestStandInStandsDownOnlyForThePodThatTheLeaseNames(t *testing.T) {
	for latest, staysArmed := range map[core.PodUID]bool{"agent": false, "later": true, "": true} {
		n := armed(t)
		n.start.StandIn, n.out.Handover.Pod, n.api = true, latest, apiRefuses
		n.succeed()
		n.SetOwnPods(core.OwnPods{})
		n.run(term)
		equal(t, "armed after the pod "+string(latest), n.out.Guard.Armed, staysArmed)
	}
}

func TestWhatCountsAsAnUninstall(t *testing.T) {
	for _, c := range []struct {
		found         core.Install
		standIn, want bool
	}{
		{core.Install{}, false, false},
		{core.Install{Deleted: true}, true, true},
		{core.Install{Forbidden: true}, true, true},
		{core.Install{Unauthorized: true}, false, true},
		{core.Install{Unauthorized: true}, true, false},
	} {
		n := armed(t)
		n.start.StandIn, n.install = c.standIn, c.found
		n.succeed()
		n.deletePod()
		if n.run(tick); n.Situation().Uninstall != c.want {
			t.Errorf("%+v: it is not so", c)
		}
	}
}

func TestRule15UninstallLiftsNoFence(t *testing.T) {
	n := armed(t, db)
	n.isolate()
	n.until("the fence", n.fenced)
	n.api, n.install = apiRefuses, core.Install{Forbidden: true}
	n.deletePod()
	n.Signal(n.now)
	equal(t, "the agent makes way", n.until("the exit", n.exits) < time.Second, true)
	n.start.StandIn = true
	n.succeed()
	n.run(long)
	equal(t, "fenced", n.fenced(), true)
	equal(t, "the stand-in exits", n.out.Exit, false)
}

func TestLeavingAgentStaysForArmedNodesOnlyWhenAllLeave(t *testing.T) {
	n := armed(t)
	n.deletePod()
	n.until("the disarming", n.exits)
	beat := core.Heartbeat{Node: "j1", Echo: core.Echo{Epoch: 1, Sent: 1}, Named: true, Armed: true, Suspect: suspect}
	n.Heartbeat(n.now, beat)
	equal(t, "done in a rollout", n.exits(), true)
	n.ReadInstall(core.Install{Deleted: true})
	equal(t, "done while a node is armed", n.exits(), false)
	beat.Echo.Sent, beat.Armed = 2, false
	n.Heartbeat(n.now, beat)
	equal(t, "done once it has disarmed", n.exits(), true)
}

func TestRefusedStandInDoesNotServeForEver(t *testing.T) {
	n := armed(t)
	n.deletePod()
	n.until("the disarming", n.exits)
	n.start.StandIn, n.api = true, apiRefuses
	n.restart()
	beat := core.Heartbeat{Node: "j1", Named: true, Armed: true, Suspect: suspect}
	took := n.until("the exit", func() bool {
		beat.Echo.Sent = n.now
		n.Heartbeat(n.now, beat)
		return n.exits()
	})
	between(t, "it serves an armed node for", took, 2*time.Minute, 2*time.Minute+time.Second)
}
