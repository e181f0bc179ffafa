package core

import "time"

// Settings is what the operator chooses.
type Settings struct {
	Timing Timing
	// DryRun makes the agent report its verdicts, and stay disarmed.
	DryRun bool
	// TwoNodes allows a jury of one.
	TwoNodes bool
	// Watchdog says that one stands behind the guard. It is only reported.
	Watchdog bool
}

// Start is what an agent knows when its process starts.
type Start struct {
	Self     Self
	Settings Settings
	// Epoch and Juror are fresh random values. Juror is used only if the node's
	// votes turn out to be lost for good.
	Epoch uint64
	Juror JurorID
	// Stored is nil when the disk has nothing usable.
	Stored *Stored
	// Guard is the last Output.Guard of this boot, with Fenced set if the guard
	// has fenced the node since.
	Guard Guard
	// Held is the last Output.Order of this boot, if the guard still has it. It
	// stands in for the banned pods when Stored is nil.
	Held Order
	// NoPods means that no pod from the API is on the node yet.
	NoPods bool
}

// Guard is what must stay true of the node if the agent stops running.
type Guard struct {
	// Armed means that the node must be fenced at Deadline.
	Armed    bool
	Deadline Instant
	Fenced   bool
	Verified bool
}

// Member is an agent that gossip knows of.
type Member struct {
	Node NodeName
	Zone string
}

// Outcome is how a request to the API ended.
type Outcome uint8

// The outcomes of a request.
const (
	// Failed: there was no answer. A write may have committed, or may yet.
	Failed Outcome = iota
	// OK: the write committed, or the read is current.
	OK
	// Conflict: the Lease is not at the version that the write named.
	Conflict
	// Missing: there is no such Lease.
	Missing
	// Refused: the API answered, and said no.
	Refused
	// Unreadable: the Lease exists, and its record makes no sense. Only its UID
	// and Version are known.
	Unreadable
)

// Output is what the caller of [Agent.Step] must do. It hands Guard and
// OnExpiry to the guard first. Then it starts on Order and the rest, and waits for
// none of them: what depends on Order being carried out waits for [Agent.SetProgress].
type Output struct {
	Guard Guard
	// Order is how the pods are to be held now, and OnExpiry how at the deadline.
	Order, OnExpiry Order

	Heartbeats []Outgoing
	// Write is a conditional write to the node's own Lease, or its creation if
	// Version is empty. The caller answers with [Agent.Wrote], within Timing.Grace.
	Write *Lease
	// Reads lists Leases to read, never from a cache. The caller answers each
	// with [Agent.Read].
	Reads []NodeName
	// ReadKubelet asks for the kubelet's Lease, through [Agent.ReadKubelet].
	ReadKubelet bool
	// Save is state to make durable. The caller answers with [Agent.Saved].
	Save *Stored

	Events []Event
	// Wake is the latest time for the next Step.
	Wake Instant
}

// Outgoing is a heartbeat and its receiver.
type Outgoing struct {
	To        NodeName
	Heartbeat Heartbeat
}

// EventKind names a moment in a node's life.
type EventKind string

// The kinds of Event.
const (
	EventArmed       EventKind = "Armed"
	EventDisarmed    EventKind = "Disarmed"
	EventJuryChanged EventKind = "JuryChanged"
	EventFenced      EventKind = "Fenced"
	EventVerified    EventKind = "FenceVerified"
	EventIncomplete  EventKind = "FenceIncomplete"
	EventResumed     EventKind = "Resumed"
	EventWouldFence  EventKind = "WouldFence"
	EventStrictStop  EventKind = "StrictPodsStopped"
	EventVoted       EventKind = "Voted"
)

// Event is a moment worth telling people about.
type Event struct {
	Kind   EventKind
	Reason Reason
	// Subject is the node voted on.
	Subject NodeName
}

// Source is what keeps a permit alive.
type Source string

// The sources of a permit. A routine renewal, while grants arrive, changes nothing.
const (
	SourceGrants Source = "grants"
	SourceWrites Source = "writes"
)

// Status is an agent's own account of itself.
type Status struct {
	// State and Reason are those of the last record that the agent knows of,
	// unless it has fenced since.
	State      State
	Reason     Reason
	Detail     string
	Incomplete bool
	WouldFence Reason
	Trouble    Trouble
	// PermitLeft is zero unless the node is armed and running.
	PermitLeft time.Duration
	// ExtendedAt is when the request that last extended the permit was sent, and
	// Source what the permit has been living on. Both are zero until there is one.
	ExtendedAt Instant
	Source     Source
	Jury       Jury
	// Heard lists the jurors that answer.
	Heard   []NodeName
	Outlook Outlook
	// Unfenceable and Stuck are as in a Record.
	Unfenceable []UnfenceablePod
	Stuck       []StuckVolume
}
