package core_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestOnlyStoppedPodsThatWouldBeRecreatedAreReleased(t *testing.T) {
	pinned := daemon
	pinned.UID, pinned.Mode = "pinned", core.ModeFence
	r := ripe(
		core.BoundPod{Pod: paused, Ready: true},
		core.BoundPod{Pod: strict, Terminating: true},
		core.BoundPod{Pod: bare, Ready: true},
		core.BoundPod{Pod: exempt, Ready: true},
		core.BoundPod{Pod: daemon, Ready: true},
		core.BoundPod{Pod: pinned, Ready: true},
		core.BoundPod{Pod: core.Pod{UID: "bare and exempt", Mode: core.ModeExempt}, Ready: true},
		core.BoundPod{Pod: core.Pod{UID: "finished", Mode: core.ModeFence, Owned: true, Finished: true}},
	)
	r.commit()
	equalAll(t, "deleted", r.plan().Delete, "db", "paused", "strict")
	equalAll(t, "marked not ready", r.plan().Unready, "bare")
}

func TestRule13SparedPodIsNotReleasedWhateverItsLabelSaysNow(t *testing.T) {
	r := ripe(core.BoundPod{Pod: strict}, core.BoundPod{Pod: bare, Ready: true})
	r.Lease.Spared = []core.PodUID{"bare", "db"}
	r.commit()
	equalAll(t, "deleted", r.plan().Delete, "strict")
	equalAll(t, "marked not ready", r.plan().Unready)
}

func TestLeaseTellsTheNodeWhenAPodHasLeftTheAPI(t *testing.T) {
	r := ripe()
	r.commit()
	r.commit()
	equal(t, "while it is in the API", r.Lease.Released[0].Deleted, false)
	r.Pods[1].Deleted = true
	r.commit()
	equal(t, "once only finalizers keep it", r.Lease.Released[0].Deleted, true)
	equal(t, "a further write", r.plan().Write, nil)
}

func TestSpentPodsOfARunningNodeAreDeletedUnderTheTaint(t *testing.T) {
	r := watching(core.BoundPod{Pod: bare}, core.BoundPod{Pod: strict})
	r.Lease.Spent = []core.PodUID{"bare", "db"}
	r.write(core.Armed)
	equalAll(t, "deleted", r.plan().Delete, "db")
	equal(t, "tainted", r.plan().Marks.Tainted, true)
	equal(t, "revokes", r.revokes(), false)
}

func TestOutOfServiceStandsOnlyWhereItCanHarmNothing(t *testing.T) {
	add := func(pod core.BoundPod) func(*core.Facts) {
		return func(f *core.Facts) { f.Pods = append(f.Pods, pod) }
	}
	attach := func(f *core.Facts) { f.Node.Attached = append(f.Node.Attached, "other") }
	data, other := []core.VolumeName{"data"}, []core.VolumeName{"other"}
	for name, c := range map[string]struct {
		change func(*core.Facts)
		want   bool
	}{
		"a released pod's volume is attached":  {func(*core.Facts) {}, true},
		"another is in use by an exempt pod":   {func(f *core.Facts) { attach(f); add(core.BoundPod{Pod: exempt, Volumes: other})(f) }, true},
		"a stopped pod is terminating":         {add(core.BoundPod{Pod: bare, Terminating: true}), true},
		"the volume is detached":               {func(f *core.Facts) { f.Node.Attached = nil }, false},
		"an exempt pod shares the volume":      {add(core.BoundPod{Pod: exempt, Volumes: data}), false},
		"another volume is unaccounted for":    {attach, false},
		"an exempt pod is terminating":         {add(core.BoundPod{Pod: exempt, Terminating: true}), false},
		"a daemon with volumes is terminating": {add(core.BoundPod{Pod: daemon, Terminating: true, Volumes: other}), false},
		"the node has rebooted":                {func(f *core.Facts) { f.Node.BootID = "next" }, false},
		"the node has resumed":                 {func(f *core.Facts) { f.Lease.State, f.Lease.Released = core.Armed, nil; f.Lease.Revision++ }, false},
		"the Lease is gone":                    {func(f *core.Facts) { f.Lease = nil }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := ripe()
			r.Pods[1].Volumes, r.Node.Attached = data, data
			equal(t, "before the revocation", r.commit().Marks.OutOfService, false)
			equal(t, "before the deletion", r.commit().Marks.OutOfService, false)
			r.Pods = r.Pods[:1]
			equal(t, "after the deletion", r.commit().Marks.OutOfService, true)
			c.change(&r.Facts)
			equal(t, "after the change", r.plan().Marks.OutOfService, c.want)
		})
	}
}

func TestVotesDoNotOverruleANodeThatSaysItsFenceIsIncomplete(t *testing.T) {
	r := ripe()
	r.Lease.Held, r.Lease.Incomplete = true, true
	equal(t, "revokes", r.revokes(), false)
	equal(t, "blocked", r.plan().Blocked, core.ReasonFenceIncomplete)
}

// A pod that ignores the taint is bound to the revoked node again and again.
func TestLatecomersAreListedSlowlyAndNotForEver(t *testing.T) {
	r := ripe()
	r.commit()
	rebind := func() {
		r.Pods[1].UID = core.PodUID(fmt.Sprint("db-", len(r.Lease.Released)))
		r.commit()
	}
	for range 10 {
		rebind()
	}
	equal(t, "pods listed at once", len(r.Lease.Released), 1)
	for range 600 {
		r.run(term)
		rebind()
	}
	equal(t, "pods listed in the end", len(r.Lease.Released), 512)
}

func TestRule15NothingMoreIsReleasedFromAFencedNodeWithoutItsAgent(t *testing.T) {
	r := watching()
	r.write(core.Fenced)
	r.Pods[0].Terminating = true
	equal(t, "revokes", r.revokes(), false)
	equal(t, "blocked", r.plan().Blocked, core.ReasonAgentGone)

	r.Pods[0].Terminating = false
	r.commit()
	equal(t, "deletes with the agent", len(r.plan().Delete) > 0, true)
	r.Pods[0].Terminating = true
	equalAll(t, "deleted without it", r.plan().Delete)

	r.Pods = r.Pods[:1]
	plan := r.plan()
	equal(t, "blocked with nothing left to release", plan.Blocked, "")
	equal(t, "notes what is deleted", plan.Write != nil && plan.Write.Released[0].Deleted, true)
}

// The hold of the pod that the Lease names may have been lifted long ago.
func TestNewAgentVouchesForNoFenceUntilItHasVerifiedItsOwn(t *testing.T) {
	for _, state := range []core.State{core.Fenced, core.Revoked} {
		n := armed(t, db)
		n.lease.State = state
		if state == core.Revoked {
			n.lease.Released = []core.ReleasedPod{{UID: db.UID}}
		}
		n.start.Self.AgentPod, n.unkillable, n.writes = "successor", true, nil
		n.set(peer{deaf: true})
		n.restart()
		n.run(time.Second)
		equal(t, "has written", len(n.writes) > 0, true)
		for _, w := range n.writes {
			if w.State == state && w.AgentPod == "successor" {
				t.Errorf("it wrote %s under its own pod", state)
			}
		}
	}
}
