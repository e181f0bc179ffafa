package core_test

import (
	"slices"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

func stateful(uid core.PodUID, mode core.Mode) core.Pod {
	return core.Pod{UID: uid, Mode: mode, Owned: true, HasVolume: true}
}

// lun is a block volume from the one server, which fails by itself.
func lun(pod core.PodUID) core.Volume {
	return core.Volume{Name: string(pod), Pods: []core.PodUID{pod}, Stalls: []string{"server"}, Fails: []string{string(pod)}}
}

// export is a filesystem of its own server, which the pods use together.
func export(name string, pods ...core.PodUID) core.Volume {
	return core.Volume{Name: name, Pods: pods, Stalls: []string{name}, Fails: []string{name}}
}

func change(v core.Volume, edit func(*core.Volume)) core.Volume {
	edit(&v)
	return v
}

// surveyed returns an armed node whose pods have all started with these volumes.
func surveyed(t *testing.T, pods []core.Pod, volumes ...core.Volume) *node {
	t.Helper()
	n := newNode(t, pods...)
	n.survey = &core.Survey{Volumes: volumes, Untouchable: []core.PodUID{"static"}}
	for _, pod := range pods {
		n.survey.Started = append(n.survey.Started, pod.UID)
	}
	n.until("the node to arm", func() bool { return n.lease.State == core.Armed })
	n.run(term)
	return n
}

func TestWhatAFenceDoesToAPodWithAVolume(t *testing.T) {
	a := stateful("a", core.ModeFence)
	exempt, bare := stateful("other", core.ModeExempt), core.Pod{UID: "other", Mode: core.ModeFence, HasVolume: true}
	lingers, direct := func(v *core.Volume) { v.Lingers = true }, func(v *core.Volume) { v.Direct = true }
	unknown := func(v *core.Volume) { v.Obstacle = core.ReasonUnknownTransport }
	for name, c := range map[string]struct {
		pods    []core.Pod
		volumes []core.Volume
		action  core.Action
		refusal core.Reason
	}{
		"its own network volume":       {[]core.Pod{a}, []core.Volume{lun("a")}, core.Kill, ""},
		"paused":                       {[]core.Pod{stateful("a", core.ModePause)}, []core.Volume{lun("a")}, core.Pause, ""},
		"a disk":                       {[]core.Pod{a}, []core.Volume{change(lun("a"), direct)}, core.Discard, ""},
		"paused, with a disk":          {[]core.Pod{stateful("a", core.ModePause)}, []core.Volume{change(lun("a"), direct)}, core.Discard, ""},
		"an exempt pod on its server":  {[]core.Pod{a, exempt}, []core.Volume{lun("a"), lun("other")}, core.Discard, ""},
		"a stopped pod on its server":  {[]core.Pod{a, bare}, []core.Volume{change(lun("a"), lingers), lun("other")}, core.Kill, ""},
		"a seal that would linger":     {[]core.Pod{a, exempt}, []core.Volume{change(lun("a"), lingers), lun("other")}, core.Run, core.ReasonSharedWithPod},
		"shared with an exempt pod":    {[]core.Pod{a, exempt}, []core.Volume{export("nfs", "a", "other")}, core.Run, core.ReasonSharedWithPod},
		"shared with a bare pod":       {[]core.Pod{a, bare}, []core.Volume{export("nfs", "a", "other")}, core.Run, core.ReasonSharedWithPod},
		"shared with a static pod":     {[]core.Pod{a}, []core.Volume{export("nfs", "a", "static")}, core.Run, core.ReasonSharedWithPod},
		"shared, and read-only":        {[]core.Pod{a, exempt}, []core.Volume{change(export("nfs", "a", "other"), func(v *core.Volume) { v.ReadOnly = true })}, core.Kill, ""},
		"an unknown transport":         {[]core.Pod{a}, []core.Volume{change(lun("a"), unknown)}, core.Run, core.ReasonUnknownTransport},
		"strict, with the same":        {[]core.Pod{stateful("a", core.ModeStrict)}, []core.Volume{change(lun("a"), unknown)}, core.Kill, core.ReasonUnknownTransport},
		"shared with such another pod": {[]core.Pod{a, stateful("b", core.ModeFence)}, []core.Volume{export("nfs", "a", "b"), change(lun("b"), unknown)}, core.Run, core.ReasonSharedWithPod},
	} {
		t.Run(name, func(t *testing.T) {
			n := surveyed(t, c.pods, c.volumes...)
			var refusal core.Reason
			for _, pod := range n.lease.Unfenceable {
				if pod.UID == a.UID {
					refusal = pod.Reason
				}
			}
			equal(t, "the reason in the Lease", refusal, c.refusal)
			equal(t, "fenceable", slices.Contains(n.lease.Fenceable, a.UID), c.refusal == "")
			equal(t, "spared", slices.Contains(n.lease.Spared, a.UID), c.refusal != "")
			equal(t, "sealed beforehand", len(n.out.Order.Sealed), 0)
			equal(t, "the action", action(n.out.OnExpiry, a.UID), c.action)
			equal(t, "sealed", slices.Contains(n.out.OnExpiry.Sealed, a.UID), c.refusal == "")
		})
	}
}

func TestAPodIsListedOnlyOnceItHasStartedAndTheDiskKnows(t *testing.T) {
	n := armed(t, stateful("a", core.ModeFence))
	n.survey = &core.Survey{Volumes: []core.Volume{lun("a")}}
	n.run(renewal)
	equal(t, "listed before its start", len(n.lease.Fenceable), 0)

	n.diskHung = true
	n.survey = &core.Survey{Volumes: []core.Volume{lun("a")}, Started: []core.PodUID{"a"}}
	n.run(renewal)
	equal(t, "listed before it is stored", len(n.lease.Fenceable), 0)
	n.diskHung = false
	n.until("the listing", func() bool { return len(n.lease.Fenceable) == 1 })
}

func TestARestartedAgentKeepsItsPromiseWithoutASurvey(t *testing.T) {
	n := surveyed(t, []core.Pod{stateful("a", core.ModeFence)}, lun("a"))
	n.isolate()
	n.survey = nil
	n.restart()
	n.until("the fence", n.fenced)
	equal(t, "the action", action(n.out.Order, "a"), core.Kill)
	equal(t, "sealed", slices.Contains(n.out.Order.Sealed, "a"), true)
}

func TestARevocationFailsEverySealedQueue(t *testing.T) {
	n := surveyed(t, []core.Pod{stateful("finished", core.ModeFence), stateful("released", core.ModeFence)}, export("nfs", "finished", "released"))
	n.isolate()
	n.until("the fence", n.fenced)
	// The kubelet has unmounted it for both.
	n.survey, n.sealed = &core.Survey{}, []core.PodUID{"finished", "released"}
	n.run(term)
	equal(t, "before the verdict", action(n.out.Order, "finished"), core.Kill)
	n.revoke(core.ReleasedPod{UID: "released"})
	n.heal()
	n.until("the revocation", func() bool { return action(n.out.Order, "released") == core.Discard })
	n.run(tick)
	equal(t, "after it", action(n.out.Order, "finished"), core.Discard)
}

func TestAgentThatHasLostItsDiskOpensNoSealDuringAFence(t *testing.T) {
	n := surveyed(t, []core.Pod{stateful("a", core.ModePause)}, lun("a"))
	n.isolate()
	n.disk = nil
	n.restart()
	n.SetPods(n.now, []core.Pod{stateful("a", core.ModePause)})
	n.until("the seal", func() bool { return n.fenced() && slices.Contains(n.out.Order.Sealed, "a") })
	// Its Lease still promises the pod, which a replica may have read before this change.
	n.SetPods(n.now, []core.Pod{stateful("a", core.ModeExempt)})
	n.run(term)
	equalAll(t, "the sealed pods", n.out.Order.Sealed, "a")
}
