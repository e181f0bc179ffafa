package codec

import (
	"encoding/json"
	"strings"

	"github.com/picket-dev/picket/agent/internal/core"
)

// dropUnvouched takes from a record's released pods the addresses that its own
// node could have put there. The admission policy cannot parse JSON: it keeps an
// agent from adding the text `"addresses":[...]`, so no other spelling counts.
// Every reader must do so, or one that rewrites the Lease would correct the spelling.
func dropUnvouched(record string, released []core.ReleasedPod) {
	for i, pod := range released {
		list, err := json.Marshal(pod.Addresses)
		if err != nil || !strings.Contains(record, `"addresses":`+string(list)) {
			released[i].Addresses = nil
		}
	}
}

// IsName reports whether the formats can hold the text as a node's or a zone's name.
func IsName(text string) bool {
	var c checker
	c.node("name", core.NodeName(text))
	return c.err == nil
}
