// Package codec holds the formats that picket stores or sends: gossip messages,
// the record in a Lease, and the agent's files. What it decodes has been checked,
// so the core can trust it.
//
// Every format is JSON with a version. A reader ignores fields that it does not
// know and refuses a later version, so a release may add a field only if older
// ones are safe without it. docs/formats.md has the whole rule.
package codec

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Every refusal of content wraps one of these.
var (
	// ErrMalformed means damaged, or holding a value that no picket would write.
	ErrMalformed = errors.New("malformed")
	// ErrOversized means over a limit on bytes or items.
	ErrOversized = errors.New("oversized")
	// ErrNewer means written in a format that only a later picket reads.
	ErrNewer = errors.New("written by a newer picket")
)

// header starts every format.
type header struct {
	Version uint64 `json:"version"`
}

func (h header) version() uint64 { return h.Version }

// decode blames the version before the content, because a later one may give the other
// fields new types.
func decode[T interface{ version() uint64 }](data []byte, limit int, version uint64) (T, error) {
	var zero, v T
	if len(data) > limit {
		return zero, fmt.Errorf("%w: over %d bytes", ErrOversized, limit)
	}
	err := json.Unmarshal(data, &v)
	if err == nil && v.version() != 0 && v.version() <= version {
		return v, nil
	}
	var h header
	switch err := json.Unmarshal(data, &h); {
	case err != nil:
		return zero, malformed(err)
	case h.Version == 0:
		return zero, fmt.Errorf("%w: no version", ErrMalformed)
	case h.Version > version:
		return zero, fmt.Errorf("%w: version %d, and this one reads %d", ErrNewer, h.Version, version)
	}
	return zero, malformed(err)
}

// malformed clips the cause, which may quote the input.
func malformed(cause error) error {
	return fmt.Errorf("%w: %s", ErrMalformed, clip(cause.Error(), 200))
}

// encode cannot fail on the types that it accepts: they hold no floats,
// channels or cycles, and their marshalers return no errors.
func encode[T wireMessage | wireRecord](v T) []byte {
	data, _ := json.Marshal(v)
	return data
}
