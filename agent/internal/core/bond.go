package core

import "slices"

// This file is what a node knows of its own Lease, and what that binds it to (rules 3 and 16).

// Offer is the part of a record that is a promise: a node whose Lease holds it stops its
// pods within that term, unless that jury grants it more time.
type Offer struct {
	Armed     bool     `json:"armed,omitempty"`
	Timing    Timing   `json:"timing"`
	Jury      Jury     `json:"jury,omitempty"`
	Spared    []PodUID `json:"spared,omitempty"`
	Fenceable []PodUID `json:"fenceable,omitempty"`
}

func (r *Record) offer() Offer {
	return Offer{Armed: r.State != Disarmed, Timing: r.Timing, Jury: r.Jury, Spared: r.Spared, Fenceable: r.Fenceable}
}

func (o Offer) equal(p Offer) bool {
	return o.Armed == p.Armed && o.Timing == p.Timing && slices.Equal(o.Jury, p.Jury) &&
		slices.Equal(o.Spared, p.Spared) && slices.Equal(o.Fenceable, p.Fenceable)
}

// Bond is the strictest reading of several offers. A node cannot know which of
// its unacknowledged writes the Lease holds, so it obeys them all (rule 3).
// The zero Bond binds to nothing.
type Bond struct {
	Armed bool `json:"armed,omitempty"`
	// Timing is the one with the shortest term.
	Timing Timing `json:"timing,omitzero"`
	// Juries must each grant. An empty jury never does.
	Juries []Jury `json:"juries,omitempty"`
	// Spared lists the pods that every offer spares.
	Spared []PodUID `json:"spared,omitempty"`
	// Fenceable lists the pods that any offer calls so.
	Fenceable []PodUID `json:"fenceable,omitempty"`
}

// with returns the bond that also honours the offer.
func (b Bond) with(o Offer) Bond {
	if !o.Armed {
		return b
	}
	if !b.Armed {
		return Bond{Armed: true, Timing: o.Timing, Juries: []Jury{o.Jury}, Spared: o.Spared, Fenceable: o.Fenceable}
	}
	if o.Timing.Term < b.Timing.Term {
		b.Timing = o.Timing
	}
	if !b.answersTo(o.Jury) {
		b.Juries = append(slices.Clip(b.Juries), o.Jury)
	}
	b.Spared, b.Fenceable = intersect(b.Spared, o.Spared), union(b.Fenceable, o.Fenceable)
	return b
}

// covers reports whether a node that obeys the bond thereby honours the offer.
func (b Bond) covers(o Offer) bool {
	if !o.Armed {
		return true
	}
	coversPods := subset(b.Spared, o.Spared) && subset(o.Fenceable, b.Fenceable)
	return b.Armed && b.Timing.Term <= o.Timing.Term && b.answersTo(o.Jury) && coversPods
}

func (b Bond) answersTo(jury Jury) bool {
	return slices.ContainsFunc(b.Juries, func(j Jury) bool { return slices.Equal(j, jury) })
}

func (b Bond) equal(c Bond) bool {
	return b.Armed == c.Armed && b.Timing == c.Timing && slices.Equal(b.Spared, c.Spared) && slices.Equal(b.Fenceable, c.Fenceable) &&
		slices.EqualFunc(b.Juries, c.Juries, slices.Equal)
}

// revisionBlock is how many revisions one save reserves.
const revisionBlock = 1024

// ownLease is what a node knows of its own Lease. It has one request out at a
// time, so that answers cannot overtake each other.
type ownLease struct {
	// lease is the Lease as last read or written. It is current as far as the node
	// knows, unless stale is set. Its Version is empty when there is none.
	lease Lease
	stale bool
	// missing means that the last news of the Lease was that it does not exist.
	missing bool
	// restored is the Lease that the node has found set back, as by an etcd restore. It is only reported.
	restored LeaseUID
	// settled means that lease is the node's own acknowledged write, and that no
	// other write of the node can still commit. A read never settles (rule 3).
	settled bool

	// resumable means that the Lease does not say Fenced, that no write which says so can
	// still commit, and that the node has not fenced for trouble of its own since it wrote (rule 21).
	resumable bool

	committed   Stamp
	committedAt Instant
	// issued is the highest revision that any write may have carried, and ceiling
	// the highest that the disk is asked to allow.
	issued, ceiling Revision
	// passed is the last revision that a juror made the node skip to.
	passed Revision

	// sentAt is when the request in flight was sent, and write its content. lifts means
	// that its acknowledgement lets the fence end.
	sentAt  Instant
	write   *Lease
	lifts   bool
	readAt  Instant
	retryAt Instant
}

func (l *ownLease) busy() bool { return l.sentAt != 0 }

// writeOverdue reports whether the write in flight should have been answered by then.
func (l *ownLease) writeOverdue(at Instant, t Timing) bool {
	return l.write != nil && at.Since(l.sentAt) >= t.Suspect
}

// reserve keeps the ceiling well ahead of the revisions in use.
func (l *ownLease) reserve() {
	if l.ceiling < l.issued+revisionBlock/2 {
		l.ceiling = l.issued + revisionBlock
	}
}

func (l *ownLease) startRead(now Instant) { l.sentAt, l.readAt = now, now }

// startWrite numbers the record. Every attempt gets a revision of its own, so
// a revision names one content even when an earlier attempt commits late.
func (l *ownLease) startWrite(now Instant, record Record, lifts bool) *Lease {
	l.issued++
	record.Revision, record.Renewed = l.issued, l.issued
	l.write = &Lease{UID: l.lease.UID, Version: l.lease.Version, Record: record}
	l.sentAt, l.lifts, l.settled = now, lifts, false
	return l.write
}

// finish ends the request in flight, and returns when it was sent.
func (l *ownLease) finish() Instant {
	sent := l.sentAt
	l.sentAt, l.write = 0, nil
	return sent
}

func (l *ownLease) acknowledged(sent Instant, lease Lease) {
	l.lease, l.stale, l.missing, l.settled = lease, false, false, true
	l.committed, l.committedAt = lease.Stamp(), sent
}

// found records a read. Revisions continue from max(disk, API) (rule 16).
func (l *ownLease) found(lease Lease) {
	l.settled = l.settled && lease.UID == l.lease.UID && lease.Version == l.lease.Version
	l.lease, l.stale, l.missing = lease, false, lease.Version == ""
	l.issued = max(l.issued, lease.Revision)
}

// maxSkip bounds how far a juror may move the revisions, so that they never wrap.
const maxSkip Revision = 1 << 48

// pass makes the node write a revision above one that a juror remembers. After
// both a lost disk and a restore, only jurors know how far it had counted, and
// they would neither vote on its Lease nor, past a vote, grant it (rule 16).
//
// A write goes out between two skips. Each may have to wait for the disk, so a
// juror that lied without pause could otherwise keep the node from ever writing.
func (l *ownLease) pass(known Revision) {
	wroteSinceLastSkip := l.passed == 0 || l.issued > l.passed
	if known > l.issued && known < maxSkip && wroteSinceLastSkip {
		l.issued, l.passed, l.settled = known, known, false
	}
}

// uid is the Lease that the node last had news of.
func (l *ownLease) uid() LeaseUID {
	if l.lease.UID != "" || l.missing {
		return l.lease.UID
	}
	return l.committed.Lease
}
