package core_test

import (
	"slices"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

var (
	db     = core.Pod{UID: "db", Mode: core.ModeFence, Owned: true}
	bare   = core.Pod{UID: "bare", Mode: core.ModeFence}
	strict = core.Pod{UID: "strict", Mode: core.ModeStrict, Owned: true}
	paused = core.Pod{UID: "paused", Mode: core.ModePause, Owned: true, PauseLimit: 30 * time.Second}
	exempt = core.Pod{UID: "exempt", Mode: core.ModeExempt, Owned: true}
	daemon = core.Pod{UID: "daemon", Mode: core.ModeExempt, Owned: true, Pinned: true}
)

func TestFenceTreatsEachPodByItsMode(t *testing.T) {
	n := armed(t, db, bare, strict, paused, exempt, daemon)
	before := n.out
	n.isolate()
	n.until("the fence", n.fenced)
	for uid, want := range map[core.PodUID]core.Action{
		"db": core.Discard, "strict": core.Discard, "unknown": core.Discard,
		"bare": core.Kill, "paused": core.Pause, "exempt": core.Run, "daemon": core.Run,
	} {
		equal(t, string(uid)+" before the fence", action(before.Order, uid), core.Run)
		equal(t, string(uid)+" by the guard", action(before.OnExpiry, uid), want)
		equal(t, string(uid)+" by the agent", action(n.out.Order, uid), want)
	}
}

func TestStrictPodStopsInAnOutageThatTheJuryShares(t *testing.T) {
	n := armed(t, db, strict)
	n.writes = nil
	n.until("a renewal", func() bool { return len(n.writes) > 0 })
	n.api = apiDown
	n.set(peer{trouble: core.TroubleAPI})
	stopped := func() bool { return action(n.out.Order, "strict") != core.Run }
	between(t, "time to the stop", n.until("the stop", stopped), renewal+grace, renewal+grace+tick)
	equal(t, "the other pod", action(n.out.Order, "db"), core.Run)
	n.heal()
	n.survives(2 * suspect)
	equal(t, "stopped after the outage", stopped(), false)
}

func TestPausedPodIsKilledOnceItsProbesWouldFail(t *testing.T) {
	n := armed(t, paused)
	n.isolate()
	n.until("the fence", n.fenced)
	n.run(paused.PauseLimit)
	equal(t, "at the limit", action(n.out.Order, "paused"), core.Pause)
	n.run(tick)
	equal(t, "past the limit", action(n.out.Order, "paused"), core.Discard)
}

func TestRule11OddOneOutAsksNothingAndResumesOnlyByAWrite(t *testing.T) {
	n := armed(t)
	n.api = apiDown
	n.until("the fence", n.fenced)
	n.run(2 * beat)
	equal(t, "the heartbeat's fence", n.sent.Fence, core.ReasonLeaseLost)
	equal(t, "it asks to resume", n.sent.Resume, false)
	n.sent.Fence = ""
	n.grant(n.sent, "j1", "j2", "j3", "j4")
	n.run(2 * suspect)
	n.want(core.Fenced, core.ReasonLeaseLost)
	n.heal()
	n.run(2 * suspect)
	n.want(core.Armed, "")
}

func TestRule11WriteSentBeforeTheFenceDoesNotEndIt(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.api = apiSlow
	n.until("the fence", n.fenced)
	n.acknowledge()
	n.want(core.Fenced, core.ReasonIsolated)
}

func TestRule11FencedIsWrittenOnlyOnceVerified(t *testing.T) {
	n := armed(t, db)
	n.unkillable, n.kubeletDead = true, true
	n.until("the fence", n.fenced)
	n.run(2 * term)
	equal(t, "state", n.lease.State, core.Armed)
	equal(t, "incomplete", n.lease.Incomplete, true)
	n.unkillable = false
	n.run(time.Second)
	equal(t, "state once verified", n.lease.State, core.Fenced)
}

func TestRule12NodeLeavesRevokedOnlyOnceReleasedPodsAreGone(t *testing.T) {
	for name, left := range map[string]struct {
		deleted bool
		present []core.PodUID
	}{"in the API": {}, "on the node": {true, []core.PodUID{"db"}}} {
		t.Run(name, func(t *testing.T) {
			n := armed(t, db, bare)
			n.isolate()
			n.run(wait)
			n.present = left.present
			n.revoke(core.ReleasedPod{UID: "db", Deleted: left.deleted})
			n.heal()
			n.run(time.Minute)
			equal(t, "state", n.lease.State, core.Revoked)

			n.present = nil
			n.revoke(core.ReleasedPod{UID: "db", Deleted: true})
			n.run(term)
			n.restart()
			n.run(tick)
			n.want(core.Armed, "")
			equal(t, "the released pod", action(n.out.Order, "db"), core.Discard)
			equal(t, "the other pod", action(n.out.Order, "bare"), core.Run)
		})
	}
}

func TestRule13PodIsSparedOnlyOnceTheLeaseListsIt(t *testing.T) {
	n := armed(t)
	n.api = apiLosesAcks
	n.SetPods(n.now, []core.Pod{exempt})
	n.run(time.Second)
	equal(t, "before an answer", action(n.out.OnExpiry, "exempt"), core.Discard)
	n.api = apiUp
	n.run(2 * suspect)
	equalAll(t, "spared", n.lease.Spared, "exempt")
	equal(t, "after one", action(n.out.OnExpiry, "exempt"), core.Run)
}

func TestRule15RefusedAgentStandsDownOnlyOnceItsPodIsGone(t *testing.T) {
	n := armed(t)
	n.api = apiRefuses
	n.Signal(n.now)
	n.run(term)
	equal(t, "armed after a signal alone", n.out.Guard.Armed, true)
	n.deletePod()
	n.isolate()
	n.api = apiRefuses
	n.survives(long)
	equal(t, "done", n.exits(), true)
}

func TestRule16MissingLeaseKillsNothingAndRevisionsContinue(t *testing.T) {
	n := armed(t)
	old := n.lease
	n.lease = core.Lease{}
	n.restart()
	n.survives(2 * renewal)
	if n.lease.State != core.Armed || n.lease.UID == old.UID || n.lease.Revision <= old.Revision {
		t.Errorf("the Lease is %s at %v, want a new, armed one after %v", n.lease.State, n.lease.Stamp(), old.Stamp())
	}
}

func TestRule16MissingLeaseLiftsNoHold(t *testing.T) {
	n := armed(t, db)
	n.isolate()
	n.run(wait)
	n.lease = core.Lease{}
	n.heal()
	n.run(time.Minute)
	equal(t, "resumed", n.told(core.EventResumed), false)
	equal(t, "action", action(n.out.Order, "db"), core.Discard)
}

func TestRule17NodeBackFromABlackoutWritesArmedDirectly(t *testing.T) {
	n := armed(t, db)
	n.isolate()
	n.run(time.Minute)
	n.heal()
	n.run(2 * suspect)
	n.want(core.Armed, "")
	equal(t, "wrote Fenced", slices.ContainsFunc(n.writes, func(r core.Record) bool { return r.State == core.Fenced }), false)
	equal(t, "action", action(n.out.Order, "db"), core.Run)
	equal(t, "fences, which set the hold-down", n.lease.Fences, 0)
}

func TestNodeThatCannotVerifyItsFenceKeepsItsLeaseMoving(t *testing.T) {
	n := armed(t, db)
	n.unkillable, n.kubeletDead = true, true
	n.until("the fence", n.fenced)
	for range 10 {
		before := n.lease.Revision
		n.run(term)
		if n.lease.Revision == before {
			t.Fatal("the Lease stood still for a term, and so could be revoked")
		}
	}
}

func TestRule16LostLeaseIsNotReplacedBeforeTheDiskKnowsOfIt(t *testing.T) {
	n := armed(t, db)
	n.isolate()
	n.run(wait)
	n.lease, n.diskHung = core.Lease{}, true
	n.heal()
	n.run(time.Minute)
	equal(t, "state of the new Lease, after which a restart would not know of the loss", n.lease.State, "")
	n.diskHung = false
	n.run(time.Second)
	equal(t, "state once it is stored", n.lease.State, core.Fenced)
}
