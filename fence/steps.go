package fence

import (
	"maps"
	"slices"
	"time"

	"github.com/picket-dev/picket/fence/internal/cgroups"
	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/proc"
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
		if h == nil || min(h.action, Kill) != min(action, Kill) {
			h = &hold{pod: pod}
		}
		h.action, h.unnamed, h.err = action, unnamed, nil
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
// them. It asks the oldest, the sandbox: another may have entered a namespace
// that is not the pod's.
func (f *Fence) findNetworks() {
	type result struct {
		hold *hold
		ns   *network.Namespace
	}
	results := make(chan result, len(f.holds))
	asked := 0
	for _, h := range f.holds {
		if h.searched || h.unnamed || h.action == Run {
			continue
		}
		h.searched = true
		asked++
		go func() { results <- result{h, network.Of(proc.Oldest(h.pod.Mains()))} }()
	}
	// The wait starts again with each answer, so a busy machine is not taken for a stuck one.
	for ; asked > 0; asked-- {
		select {
		case r := <-results:
			r.hold.network = r.ns
		case <-time.After(procWait):
			f.cfg.Logger.Warn("Some pods' networks were not found in time, and will not be cut", "pods", asked)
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

func (f *Fence) lift() {
	maps.DeleteFunc(f.holds, func(_ string, h *hold) bool { return h.action == Run && h.lift() })
}

// cut takes links down only after SIGKILL. The sandbox is then past saving, and
// the kubelet gives the pod a new network.
func (f *Fence) cut(fresh bool) (problem string) {
	var jobs []cutJob
	paused := map[*hold]bool{}
	for _, h := range f.holds {
		job := cutJob{ns: h.network}
		if h.action == Pause {
			job.hold, paused[h] = h, true
		}
		if job.ns != nil && (h.action == Pause || h.signalled || h.stopped) {
			jobs, h.network = append(jobs, job), nil
		}
	}
	return f.cutter.update(jobs, paused, fresh)
}
