package controller

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/events"
	"github.com/picket-dev/picket/agent/internal/core"
)

// announceRevoked is announce with the released pods, whose names are about to leave the API.
func (r *replica) announceRevoked(d *dossier, lease core.Lease, message string) {
	const reason = "Revoked"
	var released []*corev1.Pod
	for _, pod := range lease.Released {
		if object := d.pods[pod.UID]; object != nil {
			released = append(released, object)
		}
	}
	r.log.Warn(message, "node", d.node.Name, "event", reason)
	r.events.Record(events.Event{Node: lease.Node, NodeUID: d.Node.UID, Warning: true, Reason: reason, Message: message, Released: released})
}
