package core

import "time"

// This file is the node's state machine as its caller sees it: what it starts from, what
// each step asks for, and the answers that it takes. The other files decide.

// Agent is the state machine of one node. The caller feeds it news through its
// methods, calls Step after each piece and by Output.Wake, and carries out what
// Step returns. Every request that Step makes must be answered in the end, if
// only with Failed.
type Agent struct {
	self      Self
	settings  Settings
	epoch     uint64
	startedAt Instant

	life lifecycle
	// standDown is why the node should not be armed, if there is a reason.
	standDown Reason
	// gossipLost means that the jury shares the node's gossip trouble.
	gossipLost bool
	// requested means that a request for a fence has been admitted.
	requested bool

	// wanted is what the node would like to promise, offer what its writes do
	// promise, and bond what it must obey.
	wanted, offer Offer
	bond          Bond
	// extendedAt is when the request that last extended the permit was sent.
	extendedAt Instant
	// ranAt is when the agent last ran, and stalled is for how much of the permit it has not.
	ranAt   Instant
	stalled time.Duration

	fence      fenceState
	wouldFence Reason
	// fences counts recent fences. stableSince is when the last began, or when the
	// agent started, and resumedAt when it ended.
	fences                 int
	stableSince, resumedAt Instant
	strict                 bool
	// gaps is what the caller has found that this machine cannot do.
	gaps     []Gap
	airtight bool

	own    ownLease
	health health
	peers  peerSet
	juror  jurorState
	orders podOrders
	disk   disk
	turns  turns
	rhythm rhythm

	// reading holds the other nodes' Leases being read, and when each read was sent.
	reading map[NodeName]Instant
	events  []Event
}

// Settings is what the operator chooses.
type Settings struct {
	Timing Timing
	// KillAfter is how long a fence keeps pods paused. Zero means for ever.
	KillAfter time.Duration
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
	// StateLost means that Stored is nil although an agent has run on this disk before.
	StateLost bool
	// Guard is the last Output.Guard of this boot, with Fenced set if the guard
	// has fenced the node since.
	Guard Guard
	// SilentSince is when an earlier agent last gave the guard that, if one has.
	SilentSince Instant
	// Held is the last Output.Order of this boot, if the guard still has it. It
	// stands in for the banned pods when Stored is nil.
	Held Order
	// NoPods means that no pod from the API is on the node yet.
	NoPods bool

	// StandIn marks an agent that the guard has started in place of a dead one.
	StandIn bool
	// Crashes counts the agents that have ended uncleanly within the last minute.
	Crashes int
	// Handover is the last Output.Handover of this boot.
	Handover Handover
}

// Guard is what must stay true of the node if the agent stops running.
type Guard struct {
	// Armed means that the node must be fenced at Deadline. From then, and while Fenced is set, the
	// kernel drops the packets of the pods that Output.OnExpiry stops, and of their volumes (rule 26).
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

// Output is what the caller of [Agent.Step] must do. It hands Guard, the orders and Lapse to
// the guard first, and stores Handover. Then it starts on Order and the rest, and waits for
// none of them: what depends on Order being carried out waits for [Agent.SetProgress].
type Output struct {
	Guard Guard
	// Order is how the pods are to be held now, and OnExpiry how at the deadline.
	Order, OnExpiry Order
	Lapse           Lapse
	Handover        Handover

	Heartbeats []Outgoing
	// Write is a conditional write to the node's own Lease, or its creation if
	// Version is empty. The caller answers with [Agent.Wrote], within WriteTimeout.
	Write        *Lease
	WriteTimeout time.Duration
	// Reads lists Leases to read, never from a cache. The caller answers each
	// with [Agent.Read].
	Reads []NodeName
	// ReadKubelet asks for the kubelet's Lease, through [Agent.ReadKubelet].
	ReadKubelet bool
	// ReadLocalAPI asks for a read from the apiserver on this machine and no other, through [Agent.ReadLocalAPI].
	ReadLocalAPI bool
	// ReadInstall asks what is left of picket's objects, through [Agent.ReadInstall].
	ReadInstall bool
	// ReadMachine asks whether the machine is shutting down, through [Agent.ReadMachine].
	ReadMachine bool
	// Drain is nil unless it asks for a call of [Agent.Drained], once those pods have no
	// process left and all that they wrote has reached its volume.
	Drain []PodUID
	// Save is state to make durable. The caller answers with [Agent.Saved].
	Save *Stored

	Events []Event
	// Wake is the latest time for the next Step.
	Wake Instant
	// Exit means that the process should end, once it has carried out Order.
	Exit bool
}

// Outgoing is a heartbeat and its receiver.
type Outgoing struct {
	To        NodeName
	Heartbeat Heartbeat
}

// NewAgent starts an agent where the previous one left off.
func NewAgent(now Instant, start Start) *Agent {
	a := &Agent{
		self: start.Self, settings: start.Settings, epoch: start.Epoch,
		startedAt: now, stableSince: now, resumedAt: now, ranAt: start.SilentSince,
		offer:   Offer{Timing: start.Settings.Timing},
		own:     ownLease{stale: true},
		peers:   peerSet{shunned: map[NodeName]Instant{}},
		juror:   jurorState{id: start.Juror, recovering: true},
		orders:  podOrders{dirty: true},
		reading: map[NodeName]Instant{},
	}
	a.startLifecycle(now, start)
	a.health.set(now, kindAPI, false)
	if start.Stored != nil {
		a.restore(now, start.Stored)
	} else {
		// A slow kubelet may yet start a pod that was released (rule 12).
		for uid, action := range start.Held.Pods {
			if action == Discard {
				a.orders.ban(now, uid)
			}
		}
	}
	if mayBeArmed := start.Guard.Armed || start.Stored == nil && start.holdsBoot(); mayBeArmed && !a.bond.Armed {
		// The disk has lost the jury that binds the node. So it is bound to an empty
		// jury, and only a write can extend its permit.
		a.bond = Bond{}.with(Offer{Armed: true, Timing: a.settings.Timing})
	}
	switch {
	case start.Guard.Armed:
		a.extendedAt = start.Guard.Deadline.Add(-a.bond.Timing.Term)
	case a.bond.Armed:
		// The node has had no permit since it booted. Its pods are held, or else its Lease
		// names another boot than its Node (rule 15), so it gets time to write.
		a.extendedAt = now.Add(a.bond.Timing.Grace)
	}
	if start.Guard.Fenced {
		a.GuardFenced(now)
	}
	a.startBootHold(start)
	a.wanted = a.offer
	a.peers.keep(now, a.bond.Juries, a.offer.Jury)
	return a
}

func (a *Agent) restore(now Instant, s *Stored) {
	a.disk.saved = *s
	a.offer, a.bond, a.fences = s.Offer, s.Bond, s.Fences
	a.own.committed, a.own.issued, a.own.ceiling = s.Committed, s.Ceiling, s.Ceiling
	if s.Fence != "" {
		a.fence = fenceState{reason: s.Fence, since: now, orphaned: s.Orphaned}
		a.requested = s.Requested
	}
	if s.BootID == a.self.BootID {
		a.own.committedAt, a.own.resumable, a.orders.survey = s.CommittedAt, s.Resumable, s.Survey
		if a.fenced() && s.FencedAt != 0 {
			a.fence.since = s.FencedAt
		}
	}
	a.orders.setPods(s.Pods)
	a.orders.ban(now, s.Banned...)
	if s.Juror != "" {
		a.juror.id, a.juror.recovering = s.Juror, false
	}
	for _, stored := range s.Subjects {
		subject := a.juror.open(now, stored.Node, a.settings.Timing.Suspect)
		subject.named, subject.vote, subject.durable = true, stored.Vote, stored.Vote.Revision != 0
		subject.follows = stored.Follows
	}
}

// Step makes the decisions that are due. The order of its parts matters.
func (a *Agent) Step(now Instant) Output {
	// First it finds out whether the agent itself gives a reason not to be armed.
	a.followAnchor(now)
	a.assessFitness(now)

	// Then it decides whether to fence. The permit is checked before the boot hold can
	// extend it, and the node's health is brought up to date before it is judged.
	a.expire(now)
	a.stepBootHold(now)
	a.updateHealth(now)
	a.judge(now)
	a.obeyRequest(now)
	a.fenceForShutdown(now)

	// Then it gives the order for the pods. Only a report on that very order can verify the
	// fence, and only after that is it known whether the node may resume or stand down.
	a.weighAbsence(now)
	a.orderPods(now)
	a.watchFence(now)
	a.reconcileOrphan()
	a.resume(now)
	a.standDownUnheard()

	// Then it talks to others. The jury goes into the offer, the offer and the votes into
	// the write, and the save comes last so that it holds all that this step has changed.
	t := a.timing()
	jury, beat := a.wanted.Jury, a.rhythm.beat(now, t.Heartbeat)
	out := Output{Wake: a.rhythm.wake(t.Heartbeat)}
	if beat {
		jury = a.seatJury(now)
	}
	a.makeOffer(now, jury)
	a.serve(now, &out)
	a.readOthers(now, &out)
	a.own.reserve()
	a.renew(now, &out)
	if beat {
		out.Heartbeats = a.heartbeats(now)
	}
	out.Save = a.save(now)

	// A write that has just been started may bind the node more strictly.
	a.orderPods(now)
	out.Order, out.OnExpiry = a.orders.order, a.orders.onExpiry
	out.Guard = Guard{Armed: a.bond.Armed || a.fenced(), Fenced: a.fenced(), Verified: a.fenced() && a.orders.verified()}
	if a.onPermit() {
		out.Guard.Deadline = a.permitEnd()
		out.Wake = min(out.Wake, out.Guard.Deadline)
	}
	if until := a.orders.restraint.Until; until != 0 {
		out.Lapse, out.Wake = Lapse{until, a.orders.onLapse}, min(out.Wake, until)
	}
	if a.rhythm.wall != 0 {
		a.wakeForSilences(now, &out)
	}
	a.askAboutShutdown(&out)
	a.handOver(now, &out)
	out.Events, a.events = a.events, nil
	return out
}

// timing is the timing by which the node acts. That is the configured one, unless the
// node is still bound to a shorter term.
func (a *Agent) timing() Timing {
	if a.bond.Armed && a.bond.Timing.Term < a.settings.Timing.Term {
		return a.bond.Timing
	}
	return a.settings.Timing
}

// save returns the state to write to disk, or nil if the disk has it or is busy.
func (a *Agent) save(now Instant) *Stored {
	if a.disk.busy {
		return nil
	}
	s := Stored{
		BootID:      a.self.BootID,
		Ceiling:     a.own.ceiling,
		Committed:   a.own.committed,
		CommittedAt: a.own.committedAt,
		Offer:       a.offer,
		Bond:        a.bond.with(a.offer).with(a.wanted),
		Resumable:   a.own.resumable,
		Fence:       a.fence.reason,
		FencedAt:    a.fence.since,
		Orphaned:    a.fence.orphaned,
		Requested:   a.requested && a.fenced(),
		Fences:      a.fences,
		Pods:        a.orders.pods,
		Survey:      a.orders.survey,
		Banned:      a.orders.banned,
		Subjects:    a.juror.stored(),
	}
	if !a.juror.recovering {
		s.Juror = a.juror.id
	}
	return a.disk.save(now, &s)
}

// SetSettings changes the operator's choices.
func (a *Agent) SetSettings(s Settings) { a.settings = s }

// SetSelf changes what the agent says about itself. Its name, boot and pod stay, and
// so does its answer on etcd.
func (a *Agent) SetSelf(self Self) {
	self.Node, self.BootID, self.AgentPod, self.Etcd = a.self.Node, a.self.BootID, a.self.AgentPod, a.self.Etcd
	a.self = self
}

// SetMembers gives the other living agents that gossip knows of. The agent keeps the
// slice, and passes over its own name in it.
func (a *Agent) SetMembers(members []Member) { a.peers.meet(members) }

// SetPods gives the pods that the API has bound to the node, in a stable order.
func (a *Agent) SetPods(now Instant, pods []Pod) {
	before := a.orders.pods
	a.orders.setPods(pods)
	a.orders.synced = true
	if a.fence.orphaned {
		// The lost Lease may have listed a pod of which the node hears only now.
		a.banReplaceable(now)
	}
	// A pod that leaves the API while it is held may have been released under a Lease that is lost
	// since. Nothing of it need be on the node to wait for, and a slow kubelet may yet start it.
	for _, pod := range before {
		held := a.orders.boot.on || a.fenced() && a.orders.order.action(pod.UID) != Run
		if held && pod.movable() && !a.orders.known(pod.UID) {
			a.orders.ban(now, pod.UID)
		}
	}
}

// SetProgress gives the fence's latest account.
func (a *Agent) SetProgress(now Instant, p Progress) {
	a.orders.progress = p
	a.orders.ban(now, p.Spent...)
	if p.Survey != nil {
		a.orders.setSurvey(*p.Survey, a.fenced())
	}
	// A report with a problem may come from a failed scan, and so miss pods.
	if p.Serial != 0 && p.Problem == "" {
		a.sawPods(p.Present)
	}
}

// GuardFenced says that the guard has fenced the node. It may win a close race
// with an extension of the permit.
func (a *Agent) GuardFenced(now Instant) {
	a.noteRunning(now)
	a.lapse(now)
}

// Doubt says that the node's Lease may have been changed by someone else.
func (a *Agent) Doubt() { a.own.stale = true }

// Read reports how a read from Output.Reads ended.
func (a *Agent) Read(now Instant, node NodeName, outcome Outcome, lease Lease) {
	if node == a.self.Node {
		a.readOwn(now, outcome, lease)
		return
	}
	sent, asked := a.reading[node]
	if !asked {
		return
	}
	delete(a.reading, node)
	a.noteRead(sent, outcome)
	if peer := a.peers.find(node); peer != nil {
		peer.read(sent, now, outcome, &lease, a.timing())
	}
	if i, found := a.juror.find(node); found {
		a.juror.subjects[i].read(sent, now, outcome, &lease, a.self.Node)
	}
}

// ReadKubelet reports how Output.ReadKubelet ended, with the resourceVersion of
// the kubelet's Lease.
func (a *Agent) ReadKubelet(now Instant, outcome Outcome, version string) {
	k := &a.health.kubelet
	k.busy = false
	a.noteRead(k.askedAt, outcome)
	if outcome == OK || outcome == Missing {
		k.saw(now, version)
		if t := a.timing(); a.own.writeOverdue(k.askedAt, t) && now.Since(k.askedAt) < t.Suspect {
			a.health.writesHeldUp = true
		}
	}
}

// noteRead takes a failed read as a cue to find out, by writing, whether the API is gone.
func (a *Agent) noteRead(sent Instant, outcome Outcome) {
	if outcome == Failed && sent > a.own.committedAt {
		a.health.stuck.set(sent, true)
		a.health.writesHeldUp, a.health.patient = false, false
	}
}

// Saved reports how Output.Save ended. The problem is empty if it succeeded.
func (a *Agent) Saved(now Instant, problem string) {
	a.SetFault(now, ReasonDiskFailed, problem)
	a.disk.done(problem == "", now.Add(a.timing().Suspect))
	a.juror.saved(a.disk.saved.Subjects)
}
