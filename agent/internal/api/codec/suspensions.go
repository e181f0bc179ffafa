package codec

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	suspensionsVersion = 1
	// maxSuspensions is what the API allows a ConfigMap.
	maxSuspensions = 1 << 20
	// MaxNote is the longest note on a suspension, in bytes.
	MaxNote = 200
)

// Suspensions is what operators have asked with `picket disarm`.
type Suspensions struct {
	// All covers every node, also those that join later, but for those in Except.
	All    *Suspension                  `json:"all,omitempty"`
	Except []core.NodeName              `json:"except,omitempty"`
	Nodes  map[core.NodeName]Suspension `json:"nodes,omitempty"`
}

// Suspension keeps a node disarmed.
type Suspension struct {
	// Until is zero if only `picket arm` ends it.
	Until time.Time `json:"until,omitzero"`
	Note  string    `json:"note,omitempty"`
}

type wireSuspensions struct {
	header
	Suspensions
}

// EncodeSuspensions refuses what DecodeSuspensions would.
func EncodeSuspensions(s Suspensions) (string, error) {
	data, err := json.Marshal(wireSuspensions{header{suspensionsVersion}, s})
	if err != nil {
		return "", fmt.Errorf("suspensions: %w", malformed(err))
	}
	_, err = DecodeSuspensions(string(data))
	return string(data), err
}

// DecodeSuspensions reads and checks them.
func DecodeSuspensions(text string) (Suspensions, error) {
	wire, err := decode[wireSuspensions]([]byte(text), maxSuspensions, suspensionsVersion)
	c := checker{err}
	if wire.All != nil {
		c.size("note", len(wire.All.Note), MaxNote)
	}
	for _, name := range wire.Except {
		c.node("node", name)
	}
	for name, suspension := range wire.Nodes {
		c.node("node", name)
		c.size("note", len(suspension.Note), MaxNote)
	}
	if c.err != nil {
		return Suspensions{}, fmt.Errorf("suspensions: %w", c.err)
	}
	return wire.Suspensions, nil
}
