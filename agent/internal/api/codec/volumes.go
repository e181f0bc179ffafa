package codec

import (
	"encoding/json"
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// maxStuck is how many stuck volumes a record names. One is enough to keep its node tainted.
	maxStuck = 128
	// volumeProse is how many encoded bytes a record spends on the causes and remedies of
	// all its volumes. It leaves room for a revocation of 500 pods.
	volumeProse = 32 << 10
)

func (c *checker) volumes(r *core.Record) {
	c.pods("fenceable", r.Fenceable)
	c.size("unfenceable", len(r.Unfenceable), maxPods)
	for _, pod := range r.Unfenceable {
		c.id("unfenceable pod", string(pod.UID))
		c.reason("unfenceable pod's reason", pod.Reason)
		c.size("unfenceable pod's detail", len(pod.Detail), maxText)
	}
	c.size("stuck", len(r.Stuck), maxStuck)
	for _, volume := range r.Stuck {
		c.size("stuck volume", len(volume.Volume), maxName)
		c.size("stuck volume's cause", len(volume.Cause), maxText)
		c.size("stuck volume's remedy", len(volume.Remedy), maxText)
	}
}

// abridgeVolumes shortens what the record tells people about volumes, so that words never
// make a Lease too large to write. It drops no pod, and leaves the caller's slices alone.
func abridgeVolumes(r *core.Record) {
	left := volumeProse
	afford := func(text string) string {
		text = clip(text, maxText)
		encoded, _ := json.Marshal(text) // A string always encodes.
		if text == "" || len(encoded) > left {
			return ""
		}
		left -= len(encoded)
		return text
	}
	r.Stuck = slices.Clone(r.Stuck[:min(len(r.Stuck), maxStuck)])
	for i, v := range r.Stuck {
		r.Stuck[i] = core.StuckVolume{Volume: clip(v.Volume, maxName), Cause: afford(v.Cause), Remedy: afford(v.Remedy)}
	}
	r.Unfenceable = slices.Clone(r.Unfenceable)
	for i, pod := range r.Unfenceable {
		r.Unfenceable[i].Detail = afford(pod.Detail)
	}
}
