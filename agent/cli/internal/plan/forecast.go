package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// forecast decides the pod's fate. The node's Lease has the last word on its volumes.
func (f facts) forecast(object *corev1.Pod) subject {
	s := subject{object: object, volumes: f.volumes[object.UID]}
	s.Pod, s.source = f.policy.Classify(object, f.labels[object.Namespace])
	s.disks = s.storage()

	said := core.Record{Fenceable: f.record.Fenceable, Unfenceable: f.record.Unfenceable}
	listed := slices.Contains(said.Fenceable, s.UID) || slices.ContainsFunc(said.Unfenceable, func(p core.UnfenceablePod) bool { return p.UID == s.UID })
	// An armed node's silence keeps a pod. Any other node has yet to say.
	silent := f.record.State == "" || f.record.State == core.Disarmed
	if s.estimated = s.HasVolume && !listed && silent; s.estimated {
		said = s.estimate()
	}
	s.Fate = core.Forecast(s.Pod, said)
	if s.Action == core.Pause && s.writesBy(directDisk) {
		s.Action = core.Discard
	}
	return s
}

// estimate is what an agent would most likely say of the pod's volumes, going by the API.
func (s subject) estimate() core.Record {
	if v, found := s.unstoppable(directDisk); found {
		return core.Record{Unfenceable: []core.UnfenceablePod{{
			UID: s.UID, Reason: core.ReasonNoShutdown, Detail: "no packet filter reaches the volume " + v.name + ", and it is neither ext4 nor xfs",
		}}}
	}
	return core.Record{Fenceable: []core.PodUID{s.UID}}
}
