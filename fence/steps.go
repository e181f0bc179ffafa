package fence

import (
	"maps"
	"slices"
	"time"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/volumes"
)

// The steps of a pass, in their order.

// freeze decides each pod's action, and freezes all before anything slower is
// done to any.
func (f *Fence) freeze(pods []cgroups.Pod, own PodUID, fresh bool) {
	holds := make(map[string]*hold, len(f.holds))
	var running []cgroups.Pod
	for _, pod := range pods {
		action, unnamed := f.actionFor(PodUID(pod.UID), own)
		h := f.holds[pod.Path]
		if h == nil && action == Run {
			running = append(running, pod)
			continue
		}
		var unblockable error
		if h != nil && action == Pause && h.unblockable != nil {
			action, unblockable = Kill, h.unblockable
		}
		if h == nil || min(h.action, Kill) != min(action, Kill) {
			h = &hold{pod: pod}
		}
		h.action, h.unnamed, h.unblockable, h.err = action, unnamed, unblockable, nil
		holds[pod.Path] = h
		if action != Run && !h.thawed {
			h.intact, h.err = h.freeze()
		}
	}
	for _, pod := range running {
		if fresh && pod.Held() {
			holds[pod.Path] = &hold{pod: pod}
		}
	}
	for path, old := range f.holds {
		if holds[path] != old {
			old.job.abandon()
		}
	}
	f.holds = holds
}

// identify gives frozen tasks of an unnamed pod a moment to turn out to be
// picket's own. The kubelet names a pod on disk before it starts anything in it.
func (f *Fence) identify(own PodUID) {
	now := time.Now()
	for _, h := range f.holds {
		if !h.unnamed {
			continue
		}
		if h.asked.IsZero() {
			if tasks, _ := h.pod.Tasks(); len(tasks) == 0 {
				h.unnamed = false
				continue
			}
			h.asked = now
		}
		settled := now.Sub(h.asked) > nameGrace || f.names.await(h.asked, h.asked.Add(nameWait))
		h.action, h.unnamed = f.actionFor(PodUID(h.pod.UID), own)
		h.unnamed = h.unnamed && !settled
		if h.action == Pause && h.unblockable != nil {
			h.action = Kill
		}
	}
}

// guardVolumes starts to seal volumes, and to give them up. A pod may have mounts and no cgroup.
func (f *Fence) guardVolumes(own PodUID, fresh bool) {
	fates := map[string]volumes.Fate{}
	fate := func(uid string, action Action) volumes.Fate {
		return volumes.Fate{Sealed: action != Run && slices.Contains(f.order.Sealed, PodUID(uid)), Discarded: action == Discard}
	}
	status := f.volumes.Status()
	// The order's own pods come first, so that they need not wait for a reading of the mount table.
	for _, uid := range slices.AppendSeq(slices.Clone(f.order.Sealed), maps.Keys(f.order.Pods)) {
		action, _ := f.actionFor(uid, own)
		fates[string(uid)] = fate(string(uid), action)
	}
	for _, uid := range status.Present {
		action, _ := f.actionFor(PodUID(uid), own)
		fates[uid] = fate(uid, action)
	}
	ran := fresh
	for _, h := range f.holds {
		h.sealed = slices.Contains(status.Sealed, h.pod.UID)
		held := fate(h.pod.UID, h.action)
		held.Tasks = held.Discarded && (len(h.live) > 0 || !h.stopped)
		if delete(fates, h.pod.UID); !h.unnamed {
			fates[h.pod.UID] = held
			ran = ran || held.Discarded && !h.asked.IsZero()
		}
	}
	f.volumes.Enforce(volumes.Order{Serial: f.order.Serial, Fates: fates}, ran)
}

// findNetworks pins the pods' network namespaces while processes still lead to
// them. A search that takes too long goes on, and a later pass takes it up.
func (f *Fence) findNetworks() {
	found := make(chan struct{}, len(f.holds))
	asked := 0
	for _, h := range f.holds {
		if h.action == Pause && !h.intact {
			h.blocked = false // Whoever thawed the pod has unblocked it first.
		}
		if !h.needsJob() {
			continue
		}
		h.job.abandon()
		h.job = newNetJob(h.pod, min(h.action, Kill), func() {
			found <- struct{}{}
			f.wake.raise()
		})
		asked++
	}
	// The wait starts again with each answer, so a busy machine is not taken for a stuck one.
	for ; asked > 0; asked-- {
		select {
		case <-found:
		case <-time.After(procWait):
			f.cfg.Logger.Warn("Some pods' networks were not found in time", "pods", asked)
			return
		}
	}
}

func (f *Fence) stop() {
	now := time.Now()
	for _, h := range f.holds {
		switch {
		case h.action == Run:
		case h.action == Pause || h.unnamed:
			h.pause(now)
		default:
			h.kill(now)
		}
	}
}

// reap leaves a pod to the kernel at first: runc would only compete with its
// dying tasks for the CPU.
func (f *Fence) reap(present map[string]bool) {
	killed := map[string]bool{}
	for _, h := range f.holds {
		if h.action >= Kill && !h.unnamed && (h.stopped || time.Since(h.unrest) > stuckAfter) {
			killed[h.pod.UID] = true
		}
	}
	f.reaper.update(present, killed)
}

// cut hands the namespaces to the cutter. Links go down only after SIGKILL. The
// sandbox is then past saving, and the kubelet gives the pod a new network. The
// block of a pod that was paused stays until its links are down.
func (f *Fence) cut(fresh bool) (problem string) {
	var jobs []*netJob
	for _, h := range f.holds {
		job := h.job
		if job == nil || job.queued || !closed(job.found) || job.ns == nil {
			continue
		}
		if killed := !h.unnamed && (h.signalled || h.stopped); job.action != Kill || killed {
			jobs, job.queued = append(jobs, job), true
		}
	}
	return f.cutter.update(jobs, fresh)
}

// awaitNetworks gives the cutter a moment to finish the jobs of some actions.
func (f *Fence) awaitNetworks(limit time.Duration, actions ...Action) {
	timeout := time.After(limit)
	for _, h := range f.holds {
		if h.job == nil || !h.job.queued || !slices.Contains(actions, h.job.action) {
			continue
		}
		select {
		case <-h.job.done:
		case <-timeout:
			return
		}
	}
}

// confirmBlocks takes the results of the paused pods' jobs.
func (f *Fence) confirmBlocks() {
	for _, h := range f.holds {
		if h.action != Pause || h.job == nil {
			continue
		}
		if h.confirmBlock(); h.unblockable != nil {
			f.cfg.Logger.Warn("Killing a paused pod, because its traffic cannot be blocked", "pod", h.pod.UID, "error", h.unblockable)
			f.wake.raise()
		}
	}
}

func (f *Fence) lift() {
	maps.DeleteFunc(f.holds, func(_ string, h *hold) bool { return h.action == Run && h.lift(f.cutter) })
}
