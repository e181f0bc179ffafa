package core

import (
	"math"
	"time"
)

// Instant is a reading of the local CLOCK_BOOTTIME. Readings are positive, and
// the zero Instant means "never". Instants of different machines or boots
// cannot be compared.
type Instant time.Duration

const forever = time.Duration(math.MaxInt64)

// Add returns the instant d later.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Since returns how long before t the event was. What never happened is
// infinitely long ago.
func (t Instant) Since(event Instant) time.Duration {
	if event == 0 {
		return forever
	}
	return time.Duration(t - event)
}

// onset is when a condition began that still holds, or zero if it does not hold.
type onset Instant

func (s *onset) set(now Instant, holds bool) {
	switch {
	case !holds:
		*s = 0
	case *s == 0:
		*s = onset(now)
	}
}

func (s onset) lasted(now Instant, d time.Duration) bool {
	return s != 0 && now.Since(Instant(s)) >= d
}

// Timing is one node's set of waits. Whoever judges a node uses that node's
// Timing, so nodes with different profiles can share a cluster.
type Timing struct {
	// Term is how long a grant or a write extends the permit. Raising it rides
	// out longer stalls, and delays every failover by as much.
	Term time.Duration `json:"termNs"`
	// Margin is what others wait beyond Term: the time to stop the pods, 1% of
	// clock drift, and a watchdog's timeout. It too delays every failover.
	Margin time.Duration `json:"marginNs"`
	// Heartbeat is how often the node asks its jury for grants.
	Heartbeat time.Duration `json:"heartbeatNs"`
	// Suspect is the silence after which jurors report the node, and after which
	// the node starts to live on writes. Term − Suspect is left for such a write.
	Suspect time.Duration `json:"suspectNs"`
	// Renewal is how often a healthy node writes its Lease. Raising it lowers API
	// load, and delays noticing an API that answers and commits nothing.
	Renewal time.Duration `json:"renewalNs"`
	// Grace is how long a node may be the only one without the API, and the head
	// start that everyone gets after an outage.
	Grace time.Duration `json:"graceNs"`
}

// MinTerm is the shortest Term that any node may use.
const MinTerm = 500 * time.Millisecond

const (
	// KubeletSilence is how long the kubelet's Lease may stand still, which is two of its renewals.
	KubeletSilence = 20 * time.Second
	// KubeletWait is how long the node must then be the odd one out. A healthy kubelet takes
	// 45 s to give up on a dead apiserver, and up to 10 s pass on either side of that until
	// it renews. The two waits together outlast those 65 s.
	KubeletWait = 50 * time.Second
	// SlowWrite is the longest that a write can take. Webhooks can hold one up for 34 s,
	// at which the apiserver gives up on it.
	SlowWrite = 35 * time.Second
)

// wait is how long after its last extension a permit is certainly over, and the
// node's pods have stopped.
func (t Timing) wait() time.Duration { return t.Term + t.Margin }

const maxHoldDown = 10 * time.Minute

// HoldDown is how long a node must be stable before it is readmitted. It
// doubles with each recent fence.
func (t Timing) HoldDown(fences int) time.Duration {
	if fences <= 0 {
		return t.Term
	}
	return min(t.Grace<<min(fences-1, 10), maxHoldDown)
}
