package core

import (
	"cmp"
	"slices"
	"time"
)

// This file is the node's half of rules 18 and 19. It sorts the node's pods by what a fence
// can do about the writes that they leave in the kernel.

// Survey is the fence's account of the node's volumes.
type Survey struct {
	Volumes []Volume `json:"volumes,omitempty"`
	// Started lists the pods that have begun to run, and so have all of their volumes in the list.
	Started []PodUID `json:"started,omitempty"`
	// Inside and Outside list the pods whose runtime has been found to run them inside, and
	// outside, their cgroup. The fence stops nothing else.
	Inside  []PodUID `json:"inside,omitempty"`
	Outside []PodUID `json:"outside,omitempty"`
	// Untouchable lists the pods that no fence stops unless it is told their names.
	Untouchable []PodUID `json:"untouchable,omitempty"`
}

// Volume is one that could move to another node.
type Volume struct {
	Name string   `json:"name"`
	Pods []PodUID `json:"pods"`
	// Obstacle says why it cannot be fenced at all, and Detail explains that to people.
	Obstacle Reason `json:"obstacle,omitempty"`
	Detail   string `json:"detail,omitempty"`
	// ReadOnly volumes need no fence, but another's can stall or fail them.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Direct volumes cannot be sealed, only shut down.
	Direct bool `json:"direct,omitempty"`
	// Lingers means that its seal stays until the kubelet or an operator has acted.
	Lingers bool `json:"lingers,omitempty"`
	// Volumes with a name in common in Stalls are sealed together, and in Fails are given up together.
	Stalls []string `json:"stalls,omitempty"`
	Fails  []string `json:"fails,omitempty"`
}

func (s Survey) equal(o Survey) bool {
	same := func(a, b Volume) bool {
		return a.Name == b.Name && a.Obstacle == b.Obstacle && a.Detail == b.Detail &&
			a.ReadOnly == b.ReadOnly && a.Direct == b.Direct && a.Lingers == b.Lingers &&
			slices.Equal(a.Pods, b.Pods) && slices.Equal(a.Stalls, b.Stalls) && slices.Equal(a.Fails, b.Fails)
	}
	sameRuntimes := slices.Equal(s.Inside, o.Inside) && slices.Equal(s.Outside, o.Outside)
	return sameRuntimes && slices.Equal(s.Started, o.Started) && slices.Equal(s.Untouchable, o.Untouchable) && slices.EqualFunc(s.Volumes, o.Volumes, same)
}

// neighbour returns a pod that passes the test, and has a volume with one of the names that the
// given volume has. That may be the volume itself.
func (s Survey) neighbour(v Volume, names func(Volume) []string, test func(PodUID) bool) (PodUID, bool) {
	for _, other := range s.Volumes {
		if i := slices.IndexFunc(other.Pods, test); i >= 0 && slices.ContainsFunc(names(other), func(n string) bool { return slices.Contains(names(v), n) }) {
			return other.Pods[i], true
		}
	}
	return "", false
}

func stalls(v Volume) []string { return v.Stalls }

func fails(v Volume) []string { return v.Fails }

// fencing is what the node's volumes allow. Each list has only pods that could be released.
type fencing struct {
	// unfenceable pods are spared, and never released.
	unfenceable []UnfenceablePod
	// fenceable lists the other pods that need a promise, and started those of them whose volumes are all known.
	fenceable, started []PodUID
	// sealable lists the started pods that can keep their volumes until the verdict. The others
	// give them up when they are stopped.
	sealable []PodUID
	// stray is any pod, releasable or not, that the default runtime runs outside its cgroup. The
	// node then cannot speak for pods that it has not looked at yet.
	stray PodUID
}

func (f fencing) refuses(uid PodUID) bool {
	return slices.ContainsFunc(f.unfenceable, func(p UnfenceablePod) bool { return p.UID == uid })
}

// releasable reports whether a fence would stop the pod, and the controller delete it, but for its volumes.
func (p Pod) releasable() bool { return p.movable() && !p.Tied && p.Mode != ModeExempt }

// assess sorts the pods. A pod that cannot be fenced runs on, and so can in turn keep
// the pods that share its storage from being fenced.
func (s Survey) assess(pods []Pod) (f fencing) {
	// A pod that stays must keep its volumes, and one that also runs must be able to use them.
	// A pinned pod runs through a requested fence whatever its mode.
	stays, runs := map[PodUID]bool{}, map[PodUID]bool{}
	for _, uid := range s.Untouchable {
		stays[uid], runs[uid] = true, true
	}
	for _, pod := range pods {
		stays[pod.UID], runs[pod.UID] = !pod.releasable(), pod.Mode == ModeExempt || pod.Pinned
		if !slices.Contains(s.Outside, pod.UID) {
			continue
		}
		if !pod.OwnRuntime {
			f.stray = pod.UID
		}
		if pod.releasable() {
			f.unfenceable = append(f.unfenceable, UnfenceablePod{pod.UID, ReasonOutsideCgroup, "its runtime runs it outside its cgroup"})
		}
		stays[pod.UID], runs[pod.UID] = true, true
	}
	staying, running := func(uid PodUID) bool { return stays[uid] }, func(uid PodUID) bool { return runs[uid] }

	for settled := false; !settled; {
		settled = true
		for _, v := range s.Volumes {
			reason, detail := s.obstacle(v, staying, running)
			for _, pod := range pods {
				if reason != "" && !stays[pod.UID] && slices.Contains(v.Pods, pod.UID) {
					stays[pod.UID], runs[pod.UID], settled = true, true, false
					f.unfenceable = append(f.unfenceable, UnfenceablePod{pod.UID, reason, "volume " + v.Name + ": " + detail})
				}
			}
		}
	}
	slices.SortFunc(f.unfenceable, func(a, b UnfenceablePod) int { return cmp.Compare(a.UID, b.UID) })

	// A seal that stalls a running pod may last only for the moment that failing its queue takes.
	cannotWait := map[PodUID]bool{}
	for _, v := range s.Volumes {
		if _, stallsAnother := s.neighbour(v, stalls, running); !v.ReadOnly && (v.Direct || stallsAnother) {
			for _, uid := range v.Pods {
				cannotWait[uid] = true
			}
		}
	}
	for _, pod := range pods {
		unproven := pod.OwnRuntime && !slices.Contains(s.Inside, pod.UID)
		if stays[pod.UID] || !pod.needsPromise() || unproven {
			continue
		}
		f.fenceable = append(f.fenceable, pod.UID)
		if slices.Contains(s.Started, pod.UID) {
			if f.started = append(f.started, pod.UID); !cannotWait[pod.UID] {
				f.sealable = append(f.sealable, pod.UID)
			}
		}
	}
	return f
}

// obstacle says why the volume cannot be fenced, if it cannot.
func (s Survey) obstacle(v Volume, staying, running func(PodUID) bool) (Reason, string) {
	if v.ReadOnly || v.Obstacle != "" {
		return v.Obstacle, v.Detail
	}
	if uid, shared := s.neighbour(v, fails, staying); shared {
		return ReasonSharedWithPod, "giving it up would cost pod " + string(uid) + ", which stays, its volume"
	}
	if uid, shared := s.neighbour(v, stalls, running); shared && v.Lingers {
		return ReasonSharedWithPod, "its seal would stall pod " + string(uid) + ", which runs on, for an unknown time"
	}
	return "", ""
}

// setSurvey takes in the fence's latest. A fence that began its work after the pods were
// killed cannot see that they had started, and they would lose their volumes for that.
func (h *podOrders) setSurvey(s Survey, fenced bool) {
	if fenced {
		s.Started = union(s.Started, h.survey.Started)
		s.Inside, s.Outside = union(s.Inside, h.survey.Inside), union(s.Outside, h.survey.Outside)
	}
	if !s.equal(h.survey) {
		h.survey = s
		h.setPods(h.pods)
	}
}

// withhold gives up on the pods whose volumes the fence has failed to make safe for half a
// term, so that the others can be released. They stay stopped.
func (h *podOrders) withhold(now Instant, term time.Duration) {
	if !h.current() {
		return
	}
	unsafe := h.progress.Unsafe
	h.unsafe.set(now, h.basis.fenced && len(unsafe) > 0)
	if h.withheld = nil; h.unsafe.lasted(now, term/2) {
		h.withheld = unsafe
	}
}

// banSealed makes the pods that have a seal give up their volumes.
func (h *podOrders) banSealed(now Instant) {
	h.ban(now, intersect(h.order.Sealed, h.progress.Sealed)...)
}

// banNeighbours bans the stopped pods that would lose a volume with a banned pod's queue.
// Otherwise that queue could never be failed, nor its seal opened.
func (h *podOrders) banNeighbours(now Instant) {
	isBanned := func(uid PodUID) bool { return slices.Contains(h.banned, uid) }
	if !h.basis.fenced || len(h.banned) == 0 {
		return
	}
	for _, v := range h.survey.Volumes {
		if _, shared := h.survey.neighbour(v, fails, isBanned); shared {
			h.ban(now, intersect(v.Pods, h.fencing.fenceable)...)
		}
	}
}

// spares lists what the node would like to keep from release: its exempt pods, and those that it cannot fence.
func (h *podOrders) spares() []PodUID { return union(h.exempt, h.withheld) }

// promises lists the pods that the node would like to call fenceable. While it holds its pods
// none can start, so it can speak for those too whose volumes are not all mounted.
func (h *podOrders) promises(held bool) []PodUID {
	pods := h.fencing.started
	if held {
		pods = h.fencing.fenceable
	}
	// A banned pod may be deleted with no fence to seal its volumes.
	return without(without(pods, h.withheld), intersect(h.progress.Unsafe, h.banned))
}

// refusals names every pod that is spared for the sake of its volumes.
func (h *podOrders) refusals() []UnfenceablePod {
	all := slices.Clip(h.fencing.unfenceable)
	for _, uid := range h.withheld {
		if !h.fencing.refuses(uid) {
			all = append(all, UnfenceablePod{uid, ReasonFenceIncomplete, h.progress.Problem})
		}
	}
	return all
}
