package explain

import (
	"fmt"
	"slices"

	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/marks"
	"github.com/picket-dev/picket/agent/internal/api/pods"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

// volumeBlockers names each stuck volume and each pod that cannot be fenced, with its remedy.
func volumeBlockers(node standing.Node) (blockers []Blocker) {
	for _, volume := range node.Stuck {
		blockers = append(blockers, Blocker{
			Reason: core.ReasonSealed, Detail: fmt.Sprintf("the volume %s stays sealed: %s", volume.Volume, volume.Cause),
			Advice: "To empty its queue: " + volume.Remedy,
		})
	}
	for _, pod := range node.Unfenceable {
		blockers = append(blockers, Blocker{
			Reason: pod.Reason, Detail: fmt.Sprintf("%s cannot be fenced, so it is not released: %s", pod.Title(), pod.Detail),
			Advice: "To let it move: " + pod.Remedy,
		})
	}
	return blockers
}

// keptBlockers says which pods a revocation has left on the node because of their volumes.
func (ev evidence) keptBlockers(target suggest.Target) []Blocker {
	name := core.NodeName(ev.node.Name)
	lease := ev.leases[name]
	if lease.State != core.Revoked {
		return nil
	}
	var kept []string
	var first core.Reason
	for _, object := range ev.pods {
		pod, _ := pods.Policy{OwnNamespace: target.Namespace}.Classify(object, nil)
		// The Lease knows which pods the node's own config exempts.
		pod.Mode = core.ModeFence
		reason := core.Forecast(pod, lease.Record).Kept.Reason
		exempt := reason == core.ReasonNotListed && slices.Contains(lease.Spared, pod.UID)
		if reason == "" || exempt || !pod.Owned || pod.Pinned || pods.Finished(object) {
			continue
		}
		if kept = append(kept, fmt.Sprintf("%s/%s (%s)", object.Namespace, object.Name, reason)); first != core.ReasonNotListed {
			first = reason
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return []Blocker{{
		first, fmt.Sprintf("the revocation leaves out %s, since the node may still write to their volumes: %s", table.List(kept, maxShown), marks.Explain(first)),
		"Bring the node back. Or switch the machine off, make sure that it stays off, and only then run:",
		target.Picket("release " + table.Word(name) + " --confirm-powered-off"),
	}}
}
