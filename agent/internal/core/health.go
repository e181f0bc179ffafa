package core

import "time"

// This file is what a node knows of its own access to the API, its gossip and its kubelet.

// health is what a node knows of its own API access, gossip and kubelet.
type health struct {
	// ill and well say since when the node has had, and has been free of, each kind of trouble.
	ill, well [troubleKinds]onset
	// steady says since when it has been neither out of permit nor without both peers and API.
	steady onset

	// stuck lasts from the first attempt on the node's Lease until one is
	// acknowledged. unanswered is the same, but a refusal ends it too.
	stuck, unanswered onset
	// failedAt is when the latest attempt that got no answer in time was sent.
	failedAt Instant
	refused  bool
	// restoredAt is when the last outage longer than a term ended (rule 17).
	restoredAt Instant
	// waitsFrom is when every wait last began anew.
	waitsFrom Instant
	// writesHeldUp means that the API answers reads at once and writes late, as behind a
	// slow webhook. patient means that the write in flight gets all the time that this takes.
	writesHeldUp, patient bool

	kubelet  kubeletWatch
	localAPI localAPI
}

// APISilent says that for so long, no apiserver has answered even a ping. The node then
// finds out by writing, and if that fails too, its trouble dates from the silence.
func (a *Agent) APISilent(now Instant, silence time.Duration) {
	h, t := &a.health, a.timing()
	// A process that has stalled would take that for silence.
	began := now.Add(-min(silence, t.Grace/4))
	if began <= max(a.own.committedAt, a.startedAt) {
		return
	}
	if h.patient {
		// Until then its write was only slow.
		h.unanswered = 0
	}
	h.stuck.set(began, true)
	h.unanswered.set(began, true)
	h.writesHeldUp, h.patient = false, false
	if h.ill[kindAPI] != 0 && silence >= t.Suspect {
		// The client keeps dialling, so with each moment another attempt has failed.
		h.failed(now.Add(-t.Suspect))
	}
}

// apiSteadyFor is for how long the node has seen no outage, or zero if it may be in one.
func (a *Agent) apiSteadyFor(now Instant) time.Duration {
	if h := &a.health; !h.writable() || h.stuck.lasted(now, a.timing().Suspect) || a.fence.reason.lapsed() {
		return 0
	}
	return ageOf(now, max(a.health.restoredAt, a.startedAt))
}

func (h *health) trouble() Trouble {
	var t Trouble
	for a, since := range h.ill {
		if since != 0 {
			t |= kinds[a].own
		}
	}
	if h.refused {
		t |= TroubleRefused
	}
	return t
}

func (h *health) set(now Instant, a troubleKind, ill bool) {
	h.ill[a].set(now, ill)
	h.well[a].set(now, !ill)
}

// writable reports whether the node has no reason to doubt its API access.
func (h *health) writable() bool { return h.ill[kindAPI] == 0 && !h.refused }

func (h *health) attempt(now Instant) {
	h.stuck.set(now, true)
	h.unanswered.set(now, true)
	h.patient = h.writesHeldUp
}

// wroteIn notes how long a write took to end.
func (h *health) wroteIn(took time.Duration, outcome Outcome, t Timing) {
	if took < t.Suspect || h.patient && outcome == Failed {
		h.writesHeldUp = false
	}
	if h.patient && outcome != Failed && h.writable() {
		h.stuck = 0 // That was a slow write, and no outage.
	}
	h.patient = false
}

// failed records an attempt that got no answer, or none in time.
func (h *health) failed(sent Instant) {
	h.stuck.set(sent, true)
	h.unanswered.set(sent, true)
	h.failedAt, h.refused = max(h.failedAt, sent), false
	h.ill[kindAPI], h.well[kindAPI] = h.unanswered, 0
}

// answered notes that the API can be reached: it refused a request or committed a write.
func (h *health) answered(now Instant, refused bool) {
	h.unanswered, h.refused = 0, refused
	h.set(now, kindAPI, false)
}

func (h *health) committed(now Instant, term time.Duration) {
	if h.stuck.lasted(now, term) {
		h.restore(now)
	}
	h.stuck = 0
	h.answered(now, false)
}

// restore notes the end of an outage.
func (h *health) restore(now Instant) {
	h.restoredAt = now
	h.restartWaits(now)
}

// restartWaits forgets how long any trouble has lasted, and how long the kubelet has been silent.
func (h *health) restartWaits(now Instant) {
	h.waitsFrom, h.localAPI.failing = now, 0
	h.kubelet.restart()
	for a, since := range h.ill {
		if since != 0 {
			h.ill[a] = onset(now)
		}
	}
}

// kubeletWatch follows the kubelet's Lease by reading it. It compares the
// Lease's versions and never its timestamps, so wall clocks decide nothing.
type kubeletWatch struct {
	version string
	// firstSeen is when a read first returned version, and lastSeen when the
	// latest read that returned it was sent.
	firstSeen, lastSeen Instant
	// renewedAfter is a time after which the kubelet is known to have renewed.
	renewedAfter Instant
	askedAt      Instant
	busy         bool
}

func (k *kubeletWatch) restart() { k.firstSeen, k.lastSeen = 0, 0 }

func (k *kubeletWatch) saw(now Instant, version string) {
	switch {
	case k.firstSeen == 0:
		k.firstSeen = now
	case version != k.version:
		k.firstSeen, k.renewedAfter = now, k.lastSeen
	}
	k.version, k.lastSeen = version, k.askedAt
}

func (k *kubeletWatch) silent() bool {
	return k.firstSeen != 0 && k.lastSeen.Since(k.firstSeen) >= KubeletSilence
}
