package agent

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/core"
)

// ownSuspension is what `picket disarm` has asked of this node.
type ownSuspension struct {
	codec.Suspension
	found  bool
	detail string
}

// readSuspension takes what it cannot read for a request to disarm, which it most likely was.
func readSuspension(object *corev1.ConfigMap, node core.NodeName) *ownSuspension {
	all, err := suspension.Read(object)
	if err != nil {
		return &ownSuspension{found: true, detail: err.Error()}
	}
	own, found := all.Of(node)
	return &ownSuspension{own, found, suspension.Describe(own)}
}

// at goes by the wall clock. That is safe, since it decides only when the node may arm.
func (s *ownSuspension) at(now time.Time) core.Suspension {
	return core.Suspension{InForce: s.found && suspension.InForce(s.Suspension, now), Detail: s.detail}
}
