package protocol

import (
	"hash/crc32"

	"github.com/picket-dev/picket/agent/internal/core"
)

// Assignment is where the upstream has placed a workload. Between two evictions the
// Cluster is empty at first, and then never changes.
type Assignment struct {
	Cluster string
	// UID tells a workload from an earlier one of its name, which may have been the same job's.
	UID       string
	Evictions uint32
}

func (a Assignment) attempt() Attempt {
	return Attempt(crc32.ChecksumIEEE([]byte(a.UID)) + a.Evictions)
}

// follows reports whether no other cluster can have had the workload since that one did.
func (a Assignment) follows(cluster string, then Attempt) bool {
	return a.Cluster == cluster && a.attempt()-then <= 1
}

// Snapshot is one uncached reading of the upstream's assignments.
type Snapshot struct {
	// Asked is when the reading began, and Answered when it ended.
	Asked, Answered core.Instant
	// watched is since when the readings have had no gap for a workload to live and end in.
	watched core.Instant
	entries map[Key]entry
}

// entry is a workload's last known assignment.
type entry struct {
	Assignment
	// stands means that the reading shows it.
	stands bool
	// since is from when, as far as this process knows, no other cluster has had the workload.
	since core.Instant
	// goneAt is when the workload was found to be gone, or zero.
	goneAt core.Instant
}

// Next returns the Snapshot of a later reading. The first follows the zero Snapshot.
func (s Snapshot) Next(asked, answered core.Instant, assignments map[Key]Assignment, t Timing) Snapshot {
	next := Snapshot{Asked: asked, Answered: answered, watched: s.watched, entries: make(map[Key]entry, len(assignments))}
	if s.watched == 0 || answered.Since(s.Asked) > t.Term/2 {
		next.watched = answered
	}
	for key, a := range assignments {
		e, known := s.entries[key]
		switch {
		case !known:
			e = entry{since: next.watched}
		case e.UID != a.UID:
			e = entry{since: answered}
		}
		e.UID, e.goneAt = a.UID, 0
		if e.stands = a.Cluster != ""; e.stands {
			if first := e.Cluster == "" && a.Evictions == 0; !first && !a.follows(e.Cluster, e.attempt()) {
				e.since = answered
			}
			e.Assignment = a
		}
		next.entries[key] = e
	}
	// A workload is remembered for as long as it may hold a permit.
	for key, e := range s.entries {
		if _, ok := assignments[key]; ok {
			continue
		}
		if e.stands = false; e.goneAt == 0 {
			e.goneAt = answered
		}
		if answered.Since(e.goneAt) < t.Wait() {
			next.entries[key] = e
		}
	}
	return next
}

// Cluster returns where the workload is assigned, or "".
func (s Snapshot) Cluster(key Key) string {
	if e := s.entries[key]; e.stands {
		return e.Cluster
	}
	return ""
}

// Confirm returns what the renewal that follows last may confirm for a cluster, and
// how many of its workloads must still wait (rule 4).
//
// An assignment that last confirms has done its waiting. So a restart pauses nothing,
// and needs no memory; nor do replicas need to know of each other.
func (s Snapshot) Confirm(cluster string, last Record, t Timing) (confirmed map[Key]Attempt, waiting int) {
	confirmed = map[Key]Attempt{}
	for key, e := range s.entries {
		attempt, listed := last.Confirmed[key]
		switch {
		case !e.stands || e.Cluster != cluster:
		case listed && e.follows(cluster, attempt), s.Answered.Since(e.since) >= t.Wait():
			confirmed[key] = e.attempt()
		default:
			waiting++
		}
	}
	return confirmed, waiting
}
