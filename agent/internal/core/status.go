package core

import (
	"cmp"
	"slices"
	"time"
)

// This file is what the core tells people. No decision reads it.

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
	EventPauseEnded  EventKind = "PausedPodsKilled"
	EventResumed     EventKind = "Resumed"
	EventWouldFence  EventKind = "WouldFence"
	EventStrictStop  EventKind = "StrictPodsStopped"
	EventVoted       EventKind = "Voted"
	EventFault       EventKind = "Fault"
	EventAnchorLost  EventKind = "AnchorLost"
	EventUninstall   EventKind = "Uninstall"
	EventShutdown    EventKind = "Shutdown"
)

// Event is a moment worth telling people about.
type Event struct {
	Kind   EventKind
	Reason Reason
	// Subject is the node voted on.
	Subject NodeName
	// Detail is the problem behind a fault.
	Detail string
}

func (a *Agent) emit(e Event) { a.events = append(a.events, e) }

// announceWrite tells of what an acknowledged write has changed.
func (a *Agent) announceWrite(before, lease *Record) {
	changed := before.State != Disarmed || before.Reason != lease.Reason
	switch {
	case lease.State == Armed && before.State == Disarmed && !lease.Held:
		a.emit(Event{Kind: EventArmed})
	case lease.State == Disarmed && !lease.Held && changed:
		a.emit(Event{Kind: EventDisarmed, Reason: lease.Reason})
	case lease.State != Disarmed && !slices.Equal(lease.Jury, before.Jury):
		a.emit(Event{Kind: EventJuryChanged})
	}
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
	// GrantedAt and WroteAt are when the last heartbeat that enough jurors granted, and the
	// last acknowledged write, were sent. Either is zero if there has been none.
	GrantedAt, WroteAt Instant
	Jury               Jury
	// Heard lists the jurors that answer.
	Heard   []NodeName
	Outlook Outlook
	// Unfenceable and Stuck are as in a Record.
	Unfenceable []UnfenceablePod
	Stuck       []StuckVolume
}

// Status returns the agent's own account of itself.
func (a *Agent) Status(now Instant) Status {
	s := Status{State: Disarmed, Reason: a.standDown, WouldFence: a.wouldFence, Trouble: a.health.trouble(), Jury: a.offer.Jury}
	switch {
	case a.fenced():
		s.State, s.Reason, s.Incomplete = Fenced, a.fence.reason, a.fence.incomplete
		if a.own.lease.State == Revoked {
			s.State = Revoked
		}
		if s.Incomplete {
			s.Detail = a.orders.progress.Problem
		}
	case a.bond.Armed:
		s.State, s.Reason, s.PermitLeft = Armed, "", max(a.permitEnd().Since(now), 0)
	case a.standDown == a.life.unfit:
		s.Detail = a.life.detail
	}
	s.GrantedAt, s.WroteAt = a.peers.grantedAt(s.Jury), a.own.committedAt
	if a.extendedAt != 0 {
		s.ExtendedAt, s.Source = min(a.extendedAt, now), SourceGrants
		if s.WroteAt.Since(s.GrantedAt) >= a.timing().Suspect {
			s.Source = SourceWrites
		}
	}
	s.Outlook = a.outlook(now, a.bond.Armed)
	s.Unfenceable, s.Stuck = a.orders.refusals(), a.orders.progress.Stuck
	for _, seat := range s.Jury {
		if peer := a.peers.seated(seat); peer != nil && now.Since(peer.answered) < a.timing().Suspect {
			s.Heard = append(s.Heard, seat.Node)
		}
	}
	return s
}

// Backstop is what fences a node whose agent fails.
type Backstop string

// The backstops. A watchdog stands behind a guard, never in its place.
const (
	BackstopNone     Backstop = "none"
	BackstopGuard    Backstop = "guard"
	BackstopWatchdog Backstop = "watchdog"
)

// Outlook is what a node tells people about itself. No decision reads it, and a
// change in it is no cause for a write: it rides on the next one.
type Outlook struct {
	Backstop Backstop `json:"backstop,omitempty"`
	// Unheard lists the agents that the node expects to hear and does not, by name.
	Unheard []Silence `json:"unheard,omitempty"`
	Gaps    []Gap     `json:"gaps,omitempty"`
}

// Gap is one way in which a node falls short of the promises, although it may be armed.
type Gap struct {
	Reason Reason `json:"reason"`
	// Detail gives the cause for people.
	Detail string `json:"detail,omitempty"`
}

// Has reports whether the node has that gap.
func (o Outlook) Has(reason Reason) bool {
	return slices.ContainsFunc(o.Gaps, func(g Gap) bool { return g.Reason == reason })
}

// SetGaps says what this machine cannot do.
func (a *Agent) SetGaps(gaps []Gap) { a.gaps = gaps }

// Silence is an agent from which neither heartbeats nor replies arrive.
type Silence struct {
	Node NodeName `json:"node"`
	// Age is how long ago it was last heard. Zero means not since this agent started.
	Age time.Duration `json:"ageNs,omitempty"`
}

func (a *Agent) outlook(now Instant, armed bool) Outlook {
	o := Outlook{Backstop: BackstopGuard, Gaps: a.gaps}
	if uid := a.own.restored; uid != "" && uid == a.own.lease.UID {
		o.Gaps = append(slices.Clip(o.Gaps), Gap{Reason: ReasonRestored})
	}
	switch {
	case !armed && !a.fenced(), a.life.unfit == ReasonGuardUnavailable:
		o.Backstop = BackstopNone
	case a.settings.Watchdog:
		o.Backstop = BackstopWatchdog
	}

	suspect := a.timing().Suspect
	note := func(node NodeName) {
		var last Instant
		if peer := a.peers.find(node); peer != nil {
			if !peer.silent(now, suspect) {
				return
			}
			last = peer.answered
		}
		if i, found := a.juror.find(node); found {
			s := a.juror.subjects[i]
			if now.Since(s.heardAt) < s.last.Suspect {
				return
			}
			if s.last.Node != "" {
				last = max(last, s.heardAt)
			}
		}
		o.Unheard = append(o.Unheard, Silence{node, ageOf(now, last)})
	}
	for _, peer := range a.peers.list {
		note(peer.Node)
	}
	for _, s := range a.juror.subjects {
		if s.named {
			note(s.node)
		}
	}
	slices.SortFunc(o.Unheard, func(a, b Silence) int { return cmp.Compare(a.Node, b.Node) })
	o.Unheard = slices.Compact(o.Unheard)
	return o
}

// Fate is what a fence, and the release after it, do to one pod.
type Fate struct {
	Action Action
	// Released pods are deleted, so that their owners replace them.
	Released bool
	// Kept has a Reason if one of the pod's volumes stands in the way of that.
	Kept KeptPod
}

// Forecast asks the code that holds and releases pods what it would do with one that has
// started, on an armed node that spares every exempt pod and says this of its volumes.
func Forecast(pod Pod, record Record) Fate {
	if why, found := record.unfenceable(pod.UID); found && pod.Mode != ModeExempt && !record.vouched() {
		if pod.Mode == ModeStrict || why.Reason == ReasonFenceIncomplete {
			return Fate{Action: Kill, Kept: KeptPod(why)}
		}
		return Fate{Action: Run, Kept: KeptPod(why)}
	}
	pod.Tied = pod.Tied || slices.Contains(record.Tied, pod.UID)
	// A record does not say which volumes can be sealed. One that can be changes nothing for the pod's processes.
	processes := pod
	processes.HasVolume, processes.OwnRuntime = false, false
	h := podOrders{basis: orderBasis{fenced: true, bound: true}}
	h.setPods([]Pod{processes})
	h.spared = h.exempt
	facts := Facts{Pods: []BoundPod{{Pod: pod}}, Lease: &Lease{Record: record}}
	facts.Lease.Spared = h.exempt
	fate := Fate{Action: h.decide(true).action(pod.UID), Released: len(facts.releasable(nil)) > 0}
	if kept := facts.kept(); len(kept) > 0 {
		fate.Kept = kept[0]
	}
	return fate
}
