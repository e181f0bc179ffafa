package volumes

import (
	"maps"
	"slices"

	"github.com/picket-dev/picket/fence/internal/transport"
)

// Way is how the writes of one volume leave the node, for as long as some may be queued.
type Way struct {
	Pods      []string
	Transport transport.Transport
	// Sealed means that a seal is in force, and so that Transport's lanes are complete.
	Sealed bool
}

// ways lists every volume that a seal reaches, but for those whose queue has been emptied.
func (r *round) ways(latest *surveyed) []Way {
	found := map[string]Way{}
	for key, f := range latest.findings {
		if !f.Direct && !f.ReadOnly {
			found[key] = Way{Pods: f.Pods, Transport: f.way}
		}
	}
	for key, s := range r.seals {
		if found[key] = (Way{Pods: s.Pods, Transport: s.Transport, Sealed: s.lanes != nil}); s.Stage == emptied {
			delete(found, key)
		}
	}
	var ways []Way
	for _, key := range slices.Sorted(maps.Keys(found)) {
		ways = append(ways, found[key])
	}
	return ways
}
