package keyring

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// A Lease may show a new key a moment after the first message with it, so the first
	// reads come quickly. Forged messages can keep them coming, but only slowly.
	quickReads = 4
	quickPause = 200 * time.Millisecond
	slowPause  = time.Second
	// absentPause is for a name whose key no Lease has ever shown.
	absentPause = 5 * time.Second

	// All strangers share one allowance of reads, as anyone can make up names.
	strangerPause = 100 * time.Millisecond
	strangerBurst = 64
)

// lookup paces the reads of one peer's Lease. One is out at a time, so an old
// answer cannot overtake a new one.
type lookup struct {
	doubted, busy bool
	sentAt        core.Instant
	// fruitless counts the reads since one last brought news.
	fruitless int
}

// Doubt says that the peer's Lease may have changed.
func (r *Ring) Doubt(name core.NodeName) {
	if p := r.peers[name]; p != nil {
		p.lookup.doubted = true
	}
}

// StartRead reports whether to read the peer's Lease now. The caller asks after each
// message to or from the peer, and answers a yes with [Ring.Read].
func (r *Ring) StartRead(now core.Instant, name core.NodeName) bool {
	p := r.peers[name]
	if p != nil && !p.due(now) || (p == nil || !p.close) && !r.admitStranger(now) {
		return false
	}
	if p == nil {
		p = r.add(name)
	}
	p.usedAt = now
	p.lookup = lookup{busy: true, sentAt: now, fruitless: p.lookup.fruitless + 1}
	return true
}

func (p *peer) due(now core.Instant) bool {
	l := &p.lookup
	switch age := now.Since(l.sentAt); {
	case l.busy, p.known() && !l.doubted:
		return false
	case l.fruitless < quickReads:
		return age >= quickPause
	case p.known() || l.fruitless < 2*quickReads:
		return age >= slowPause
	default:
		return age >= absentPause
	}
}

func (r *Ring) admitStranger(now core.Instant) bool {
	next := max(r.strangersAt, now).Add(strangerPause)
	if next > now.Add(strangerBurst*strangerPause) {
		return false
	}
	r.strangersAt = next
	return true
}

// Read ends a read. The record is nil if there was no answer, no Lease or no readable
// one. That changes nothing: neither an outage nor an uninstall may break gossip. Nor
// does a record without a key, which no agent writes.
func (r *Ring) Read(name core.NodeName, record *core.Record) {
	p := r.peers[name]
	if p == nil || !p.lookup.busy {
		return
	}
	p.lookup.busy = false
	if record == nil || record.PublicKey == "" || record.PublicKey == p.key {
		return
	}
	p.key, p.seen, p.lookup.fruitless = record.PublicKey, nil, 0
	if p.close {
		r.changes++
	}
}
