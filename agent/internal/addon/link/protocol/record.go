// Package protocol decides, at both ends of a link between clusters, which workloads
// may run. It reads no clock and opens nothing.
//
// The upstream renews a Lease in the downstream, and each renewal confirms the
// workloads that are assigned there. Four rules keep two copies from running at once:
//
//  1. The upstream learns of one renewal, then reads the assignments with no cache, and
//     then writes the next renewal on condition of that one.
//  2. An agent counts a renewal's permit from when it sent a read that showed the
//     renewal before the last but one. By rule 1 the assignments were read later than
//     that, however long any write, read or answer was on its way.
//  3. A workload runs only within the permit of a renewal that confirms it.
//  4. The upstream confirms a workload only once it has known for term + margin that
//     no other cluster has it, or if the last renewal confirmed it.
package protocol

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

// The Leases of a link, in picket's namespace of the downstream. A partition has its
// own, which no agent reads, so that its running pods are left alone.
const (
	WorkerLease    = "picket-link"
	PartitionLease = "picket-link-partition"
	// Annotation holds a Lease's Record.
	Annotation = "picket.dev/link"
)

const version = 1

// ErrNewer means a Record that only a later picket reads.
var ErrNewer = errors.New("written by a newer picket")

// Timing is the upstream's choice, and travels in every Record.
type Timing = config.LinkTiming

// Key names a workload in both clusters. It is a hash, so that a Lease holds many.
type Key string

// KeyOf returns the key of the workload with that name.
func KeyOf(namespace, name string) Key {
	sum := sha256.Sum256([]byte(namespace + "/" + name))
	return Key(base64.RawURLEncoding.EncodeToString(sum[:9]))
}

// Attempt starts at a hash of a workload's UID, and grows by one at each eviction.
type Attempt uint32

// Record is one renewal.
type Record struct {
	Version int `json:"version"`
	// Upstream keeps two upstreams from renewing one Lease.
	Upstream string `json:"upstream"`
	// Serial is one more than that of the Record which this one replaced.
	Serial uint64 `json:"serial"`
	Timing
	Confirmed map[Key]Attempt `json:"confirmed,omitempty"`
}

// Encode returns the value of the Annotation.
func (r Record) Encode() string {
	r.Version = version
	data, _ := json.Marshal(r) // It holds only strings and integers.
	return string(data)
}

// Decode reads a Lease's annotations. One that was never renewed gives the zero Record.
func Decode(annotations map[string]string) (Record, error) {
	text, ok := annotations[Annotation]
	if !ok {
		return Record{}, nil
	}
	var r Record
	err := json.Unmarshal([]byte(text), &r)
	switch {
	case r.Version > version:
		err = fmt.Errorf("%w: version %d, and this one reads %d", ErrNewer, r.Version, version)
	case err != nil:
	case r.Version != version || r.Serial == 0:
		err = errors.New("it has no version or no serial")
	case r.Term < config.MinLinkTerm || r.Term > config.MaxLinkTerm || r.Margin <= 0 || r.Margin > config.MaxLinkTerm:
		err = fmt.Errorf("a term of %v with a margin of %v is out of range", r.Term, r.Margin)
	}
	if err != nil {
		return Record{}, fmt.Errorf("annotation %s: %w", Annotation, err)
	}
	return r, nil
}

// Stall tells an observer in the downstream whether the agents are pausing pods.
type Stall struct {
	serial uint64
	timing Timing
	since  core.Instant
}

// Read takes in an uncached read, and reports whether the link has stalled for as
// long as the shortest permit. That may be over already, if the API was down too.
// An observer that was alone in losing the API finds many renewals, and no stall.
func (s *Stall) Read(now core.Instant, r Record) bool {
	if r.Serial == 0 {
		// The Lease is gone or spoilt, which renews nothing.
		r.Serial, r.Term = s.serial, cmp.Or(s.timing.Term, config.DefaultLinkTerm)
	}
	stalled := s.since != 0 && r.Serial >= s.serial && r.Serial <= s.serial+2 && now.Since(s.since) >= r.Term-2*r.Interval()
	if s.since == 0 || r.Serial != s.serial {
		s.serial, s.since = r.Serial, now
	}
	s.timing = r.Timing
	return stalled
}
