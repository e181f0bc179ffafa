package core_test

import (
	"slices"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

// withVolume is a running pod whose volume has the pod's name.
func withVolume(uid core.PodUID) core.BoundPod {
	return core.BoundPod{
		Pod:     core.Pod{UID: uid, Mode: core.ModeFence, Owned: true, HasVolume: true},
		Volumes: []core.VolumeName{core.VolumeName(uid)}, Ready: true,
	}
}

// mixed has a pod of each kind beside db, which has no volume. Its Lease is not yet revoked.
func mixed() *replica {
	spared := withVolume("exempt")
	spared.Mode = core.ModeExempt
	r := ripe(withVolume("listed"), withVolume("unlisted"), withVolume("unfenceable"), spared)
	r.Node.Attached = []core.VolumeName{"listed", "unlisted", "unfenceable", "exempt"}
	r.Lease.Fenceable = []core.PodUID{"listed"}
	r.Lease.Unfenceable = []core.UnfenceablePod{{UID: "unfenceable", Reason: core.ReasonSharedWithHost, Detail: "the root disk"}}
	r.Lease.Spared = []core.PodUID{"exempt", "unfenceable"}
	return r
}

func (r *replica) pod(uid core.PodUID) *core.BoundPod {
	return &r.Pods[slices.IndexFunc(r.Pods, func(p core.BoundPod) bool { return p.UID == uid })]
}

// settle looks until nothing more would be listed, and returns the pods that it has deleted.
func (r *replica) settle() (deleted []core.PodUID) {
	for range 4 {
		plan := r.commit()
		deleted = append(deleted, plan.Delete...)
		r.Pods = slices.DeleteFunc(r.Pods, func(p core.BoundPod) bool { return slices.Contains(plan.Delete, p.UID) })
		r.run(term)
	}
	return deleted
}

// vouch does to the Lease what picket release does.
func (r *replica) vouch() {
	r.Lease.Reason = core.ReasonPoweredOff
	r.write(core.Revoked)
}

func TestRule18PodsWithVolumesAreReleasedOneByOne(t *testing.T) {
	r := mixed()
	equalAll(t, "deleted", r.settle(), "db", "listed")
	equalAll(t, "kept", r.plan().Kept,
		core.KeptPod{UID: "unlisted", Reason: core.ReasonNotListed},
		core.KeptPod{UID: "unfenceable", Reason: core.ReasonSharedWithHost, Detail: "the root disk"})
	equalAll(t, "marked not ready", r.plan().Unready, "unlisted")
	equal(t, "out of service", r.plan().Marks.OutOfService, true)

	r.Lease.Fenceable = []core.PodUID{"unlisted"}
	r.write(core.Revoked)
	equalAll(t, "deleted once the node lists it", r.settle(), "unlisted")
}

func TestRule18UnfenceablePrevailsOverAnyOtherList(t *testing.T) {
	r := mixed()
	r.Lease.Spared, r.Lease.Fenceable = nil, []core.PodUID{"unfenceable"}
	equalAll(t, "deleted", r.settle(), "db")
	equalAll(t, "marked not ready", r.plan().Unready, "listed", "unlisted")
}

func TestRule18AnUnlistedPodIsReleasedOnlyIfItProvablyNeverStarted(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*core.NodeFacts, *core.BoundPod)
		want   bool
	}{
		"its volume was never in use":          {func(*core.NodeFacts, *core.BoundPod) {}, true},
		"another pod's is in use":              {func(n *core.NodeFacts, _ *core.BoundPod) { n.InUse = []core.VolumeName{"other"} }, true},
		"its volume is in use":                 {func(n *core.NodeFacts, p *core.BoundPod) { n.InUse = p.Volumes }, false},
		"its status shows that it has run":     {func(_ *core.NodeFacts, p *core.BoundPod) { p.Pending = false }, false},
		"its volume needs no attaching":        {func(_ *core.NodeFacts, p *core.BoundPod) { p.Attachable = nil }, false},
		"the kubelet mounts before it reports": {func(n *core.NodeFacts, _ *core.BoundPod) { n.ReportsFirst = false }, false},
		"a second volume may be mounted": {func(n *core.NodeFacts, p *core.BoundPod) {
			n.InUse, p.Volumes = []core.VolumeName{"second"}, []core.VolumeName{"new", "second"}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			pod := withVolume("new")
			pod.Ready, pod.Pending, pod.Attachable = false, true, pod.Volumes
			r := ripe(pod)
			r.Node.ReportsFirst, r.Node.Attached = true, pod.Volumes
			c.change(&r.Node, r.pod("new"))
			equal(t, "deleted", slices.Contains(r.settle(), "new"), c.want)
			equal(t, "its volume is detached by force", r.plan().Marks.OutOfService, false)
		})
	}
}

func TestRule18AMachineThatIsOffHasNoQueue(t *testing.T) {
	r := mixed()
	r.vouch()
	equalAll(t, "deleted", r.settle(), "db", "listed", "unlisted", "unfenceable")
	equalAll(t, "kept", r.plan().Kept)
	equal(t, "out of service", r.plan().Marks.OutOfService, true)

	r.Pods = append(r.Pods, withVolume("late"))
	equalAll(t, "deleted after replicas have rewritten the Lease", r.settle(), "late")

	r.Pods = append(r.Pods, withVolume("later"))
	r.Lease.Reason = core.ReasonRevoked
	r.write(core.Revoked)
	equalAll(t, "deleted after the node has written", r.settle())
}

func TestRule18AReplicaNeverVouches(t *testing.T) {
	r := mixed()
	for _, juror := range r.Lease.Jury {
		r.report(juror.Node, juror.ID, core.Report{Reason: core.ReasonPoweredOff, Vote: r.Lease.Stamp()})
	}
	r.Node.Marks = core.Marks{Tainted: true, Partitioned: core.ReasonPoweredOff}
	equalAll(t, "deleted", r.settle(), "db", "listed")
	equal(t, "reason", r.Lease.Reason, core.ReasonIsolated)
}

func TestOutOfServiceNeverTouchesAKeptPod(t *testing.T) {
	for _, uid := range []core.PodUID{"unlisted", "unfenceable"} {
		for name, change := range map[string]func(*core.BoundPod){
			"is terminating":          func(p *core.BoundPod) { p.Terminating = true },
			"is bare and terminating": func(p *core.BoundPod) { p.Terminating, p.Owned = true, false },
			"was deleted by force":    func(p *core.BoundPod) { p.Deleted = true },
			"has finished":            func(p *core.BoundPod) { p.Finished = true },
		} {
			r := mixed()
			r.settle()
			equal(t, "before", r.plan().Marks.OutOfService, true)
			change(r.pod(uid))
			equal(t, "out of service once "+string(uid)+" "+name, r.plan().Marks.OutOfService, false)
		}
	}
}

// heal has the node resume and stay well for far longer than any hold-down.
func (r *replica) heal() {
	r.Lease.Released, r.Lease.Reason = nil, ""
	for _, juror := range r.Lease.Jury {
		r.report(juror.Node, juror.ID, core.Report{})
	}
	for range 30 {
		r.write(core.Armed)
		r.run(renewal)
		r.commit()
	}
}

func TestANodeWithAStuckVolumeStaysTainted(t *testing.T) {
	r := watching()
	r.Lease.Stuck = []core.StuckVolume{{Volume: "data"}}
	r.write(core.Armed)
	equal(t, "nodes that need a look", len(r.Cases(r.now)), 1)
	r.heal()
	equal(t, "marks", r.Node.Marks, core.Marks{Tainted: true, Partitioned: core.ReasonSealed})
	r.Lease.Stuck = nil
	r.heal()
	equal(t, "marks once it is unsealed", r.Node.Marks, core.Marks{})
}

func TestANodeIsNotReadmittedIntoABlocklist(t *testing.T) {
	r := mixed()
	r.Node.Blocklisting = []core.VolumeName{"listed"}
	equal(t, "blocklisted before the taint", r.commit().Marks.Blocklisted, false)
	r.settle()
	equal(t, "marks", r.Node.Marks, core.Marks{Tainted: true, Partitioned: core.ReasonIsolated, OutOfService: true, Blocklisted: true, Full: true})

	// A new replica knows only what the API holds.
	r.Node.Attached, r.Node.Blocklisting, r.Controller = nil, nil, core.NewController(r.now)
	r.SetMarks("x", r.Node.Marks)
	r.commit()
	r.heal()
	equal(t, "marks after the heal", r.Node.Marks, core.Marks{Tainted: true, Partitioned: core.ReasonBlocklisted, Blocklisted: true})

	r.Node.Marks.Blocklisted = false
	r.heal()
	equal(t, "marks once an operator has removed the taint", r.Node.Marks, core.Marks{})
}

func TestOnlyAForcedDetachBlocklists(t *testing.T) {
	r := mixed()
	r.Node.Blocklisting = []core.VolumeName{"exempt"}
	r.pod("exempt").Blocklistable = true
	r.settle()
	equal(t, "marks", r.Node.Marks, core.Marks{Tainted: true, Partitioned: core.ReasonIsolated, OutOfService: true, Full: true})
}

func TestANodeThatKeepsASolePodInvitesNoPreemption(t *testing.T) {
	r := mixed()
	r.pod("unfenceable").Sole = true
	r.settle()
	equal(t, "full", r.Node.Marks.Full, false)
}

func TestNoBlocklistCutsOffAPodThatRunsOn(t *testing.T) {
	for uid, want := range map[core.PodUID]bool{"exempt": false, "unfenceable": false, "unlisted": true} {
		r := mixed()
		r.Node.Blocklisting = []core.VolumeName{"listed"}
		r.pod(uid).Blocklistable = true
		r.settle()
		equal(t, "out of service beside "+string(uid), r.Node.Marks.OutOfService, want)
		equal(t, "blocklisted beside "+string(uid), r.Node.Marks.Blocklisted, want)
		r.vouch()
		r.settle()
		equal(t, "out of service once the machine is off", r.Node.Marks.OutOfService, true)
	}
}
