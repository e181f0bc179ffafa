package status

import (
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/table"
)

// maxVolumeNotes is how many stuck volumes, and how many unfenceable pods, a table spells out.
const maxVolumeNotes = 10

// volumes names each stuck volume and each pod that cannot be fenced, with its remedy.
func volumes(page *table.Page, nodes []standing.Node) {
	stuck, unfenceable := 0, 0
	for _, node := range nodes {
		for _, volume := range node.Stuck {
			if stuck++; stuck <= maxVolumeNotes {
				page.Line("%s: the volume %s stays sealed: %s", node.Name, volume.Volume, volume.Cause)
				page.Line("  Fix: %s", volume.Remedy)
			}
		}
	}
	for _, node := range nodes {
		for _, pod := range node.Unfenceable {
			if unfenceable++; unfenceable <= maxVolumeNotes {
				page.Line("%s: %s cannot be fenced, so it is not released (%s): %s", node.Name, pod.Title(), pod.Reason, pod.Detail)
				page.Line("  Fix: %s", pod.Remedy)
			}
		}
	}
	if more := max(stuck-maxVolumeNotes, 0) + max(unfenceable-maxVolumeNotes, 0); more > 0 {
		page.Line("-o json has %d more.", more)
	}
}
