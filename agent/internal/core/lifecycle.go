package core

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// This file decides whether a node may be armed, and when its agent stands down and exits.
// An agent may stop obeying its permit only after an acknowledged write that says so, or
// once its pod is gone, because the controller then releases nothing (rule 15).

const (
	// CrashLimit is how many recent crashes disarm the node, and crashPenalty is how long
	// the agent must then run before it arms again.
	CrashLimit   = 3
	crashPenalty = time.Minute
	// disarmTimeout is how long a signalled agent tries to disarm before it leaves that to a stand-in.
	disarmTimeout = 20 * time.Second
	// lingerTimeout is how long, once disarmed, it goes on granting to nodes that cannot
	// disarm yet. It is within the grace period of the agent's pod.
	lingerTimeout = 2 * time.Minute
	// lastWriteTimeout is how long a disarmed agent outside a pod tries to write that it has stopped.
	lastWriteTimeout = 3 * time.Second
	// startTime is how long an agent may take to have its guard, its gossip and its fence.
	startTime = 2 * time.Second
	// InstallTimeout is the most that the answer to Output.ReadInstall may delay an exit.
	InstallTimeout = 2 * time.Second
)

// Handover is what an agent leaves for the next one of the same boot.
type Handover struct {
	// Pod is that of the latest agent which was no stand-in.
	Pod PodUID
	// Stopping means that the agent was to stop, and Uninstall that all agents were.
	Stopping, Uninstall bool
	// Shutdown means that the machine is shutting down.
	Shutdown bool
	// Anchor is the pod that the Lease is sure to name, for an agent outside any pod.
	Anchor PodUID
}

// Suspension is what `picket disarm` has asked of the node.
type Suspension struct {
	InForce bool
	// Detail describes it for people.
	Detail string
}

// OwnPods is what the API lists of picket's own pods on the node.
type OwnPods struct {
	// Listed and Terminating are about the pod that the agent runs in.
	Listed, Terminating bool
	// Anchors lists the anchor pods that are not terminating.
	Anchors []PodUID
}

// Install is what a stopping agent has found of picket's other objects.
type Install struct {
	// Deleted means that the agent's DaemonSet or its namespace is terminating or gone.
	Deleted bool
	// Forbidden and Unauthorized mean that the API has answered with 403 or 401.
	Forbidden, Unauthorized bool
}

type lifecycle struct {
	faults map[Reason]fault
	// suspension is nil until it has been read.
	suspension *Suspension
	// unfit is the gravest reason that these give not to be armed, and detail explains it.
	unfit  Reason
	detail string

	inPod, standIn bool
	// latestPod is as in a Handover. If it is not a stand-in's own, the Lease may name
	// that later pod, and so the end of the stand-in's pod proves nothing.
	latestPod PodUID
	podListed bool
	anchor    anchor

	// stopping means that the agent is to disarm and exit, and uninstall that all are.
	stopping, uninstall bool
	departure           departure
	// podGone means that the pod which the Lease names is terminating or gone, and
	// abandoned that the agent has therefore stood down without a write.
	podGone, abandoned bool
	// These are zero until the agent began to stop, was told to exit, asked what is left of the
	// install, and had only its last write left to do. The answer on the install clears answerBy.
	stoppingAt, signalledAt, askedAt, answerBy, idleAt Instant
}

type fault struct {
	problem string
	since   Instant
}

// anchor is the idle pod that an agent outside any pod names as its own. Such an agent
// cannot tell an uninstall from an expired credential, since it sees only 401 or 403. The
// end of the pod lets it stand down all the same. A process has one anchor at most.
type anchor struct {
	// optional means that the node is known to get none.
	optional bool
	// listed has the anchors in the API, and present the pods in the kernel. Each is nil until it is known.
	listed, present []PodUID
	// pledged means that every record which the Lease may hold names the anchor.
	pledged, lost bool
	// replaced means that the agent exits, so that the next one can take a new anchor.
	replaced bool
}

func (a *Agent) startLifecycle(now Instant, start Start) {
	l, word := &a.life, start.Handover
	*l = lifecycle{inPod: a.self.AgentPod != "", standIn: start.StandIn, latestPod: a.self.AgentPod, unfit: ReasonStarting}
	l.faults = map[Reason]fault{ReasonFenceUnavailable: {"the fence has not been checked yet", now}}
	if start.Crashes >= CrashLimit {
		l.faults[ReasonCrashLoop] = fault{strconv.Itoa(start.Crashes) + " crashes within a minute", now}
	}
	// A stand-in finishes what its agent began. The start of a real agent calls that off.
	if l.standIn {
		l.latestPod, l.stopping, l.uninstall = word.Pod, word.Stopping, word.Uninstall
		l.departure = departure{asked: word.Shutdown, answered: word.Shutdown, shutdown: word.Shutdown}
	}
	if !l.inPod && start.Guard.Armed && word.Anchor != "" {
		a.self.AgentPod, l.anchor.pledged = word.Anchor, true
	}
}

// SetFault reports something that is wrong with the agent itself, under the reason that
// it disarms for. An empty problem clears it. An agent starts with ReasonFenceUnavailable.
func (a *Agent) SetFault(now Instant, reason Reason, problem string) {
	old := a.life.faults[reason]
	switch {
	case problem == "":
		delete(a.life.faults, reason)
	case problem != old.problem:
		a.life.faults[reason] = fault{problem, cmp.Or(old.since, now)}
		a.emit(Event{Kind: EventFault, Reason: reason, Detail: problem})
	}
}

// SetSuspension gives the node's suspension. Until the first call, an agent leaves the node as it found it.
func (a *Agent) SetSuspension(s Suspension) {
	if old := a.life.suspension; old == nil || *old != s {
		a.life.suspension = new(s)
	}
}

// ExpectAnchor says whether the Node has the label that gets it an anchor.
func (a *Agent) ExpectAnchor(expected bool) { a.life.anchor.optional = !expected }

// SetOwnPods takes in each list of the node's pods. A pod that is not listed at all is
// gone only for a stand-in, because a new agent's list may be older than its pod.
func (a *Agent) SetOwnPods(pods OwnPods) {
	l := &a.life
	l.podListed, l.anchor.listed = pods.Listed, append([]PodUID{}, pods.Anchors...)
	if missing := l.standIn && !pods.Listed; l.inPod && (missing || pods.Terminating) {
		a.stop(l.latestPod == a.self.AgentPod)
	}
}

// sawPods takes in the pods that the kernel has. That is how a stand-in learns of the
// end of its pod when the API no longer talks to it.
func (a *Agent) sawPods(present []PodUID) {
	l, pod := &a.life, a.self.AgentPod
	if !l.inPod {
		l.anchor.present = append([]PodUID{}, present...)
	} else if l.standIn && l.latestPod == pod && !slices.Contains(present, pod) {
		a.stop(true)
	}
}

// Signal says that the process has been told to exit. That alone does not let it stand
// down without a write: its pod may live on, and the node be released.
func (a *Agent) Signal(now Instant) {
	a.stop(false)
	a.life.signalledAt = cmp.Or(a.life.signalledAt, now)
}

func (a *Agent) stop(podGone bool) {
	l := &a.life
	if podGone && !l.podGone {
		l.departure.askAgain()
	}
	l.stopping, l.podGone = true, l.podGone || podGone
}

// ReadInstall answers Output.ReadInstall. In an uninstall the agents go one after another,
// and their rights at any moment, so the first ones stay to grant to the last.
func (a *Agent) ReadInstall(found Install) {
	l := &a.life
	// A stand-in's token also ends in a rollout, with its pod.
	tokenRevoked := found.Unauthorized && !l.standIn
	if l.answerBy = 0; found.Deleted || found.Forbidden || tokenRevoked {
		l.uninstall = true
		a.emit(Event{Kind: EventUninstall})
	}
}

// live returns an anchor that both the API and the kernel show, so that its absence from either means its end.
func (k *anchor) live() PodUID { return cmp.Or(intersect(k.listed, k.present)...) }

// followAnchor takes an anchor if the agent has none, and stops the agent when that has ended.
func (a *Agent) followAnchor(now Instant) {
	l, k, pod := &a.life, &a.life.anchor, a.self.AgentPod
	if l.inPod {
		return
	}
	if pod == "" {
		a.self.AgentPod = k.live()
		return
	}
	if a.own.settled && a.own.lease.AgentPod == pod {
		k.pledged = true
	}
	lacks := func(known []PodUID) bool { return known != nil && !slices.Contains(known, pod) }
	if !k.lost && (lacks(k.listed) || lacks(k.present)) {
		k.lost = true
		a.emit(Event{Kind: EventAnchorLost})
	}
	if !k.lost {
		return
	}
	a.stop(k.pledged)
	// A fenced node cannot disarm, and nothing is released under an anchor that is gone.
	// So its agent makes way, as one in a pod does in a rollout.
	if live := k.live(); a.fenced() && live != "" && live != pod && l.signalledAt == 0 {
		k.replaced, l.signalledAt = true, now
	}
}

// assessFitness finds the reason not to be armed that does not depend on other nodes. A
// fault prevails over a suspension, so that it is seen, unless it would leave the node armed.
func (a *Agent) assessFitness(now Instant) {
	l := &a.life
	l.unfit, l.detail = a.gravestFault(now)
	staysArmed := l.unfit.onlyBarsArming() && (a.bond.Armed || a.fenced())
	switch {
	case l.unfit != "" && !staysArmed:
	case l.suspension != nil && l.suspension.InForce:
		l.unfit, l.detail = ReasonSuspended, l.suspension.Detail
	case l.unfit != "":
	case l.suspension == nil:
		l.unfit, l.detail = ReasonStarting, "it has not read the ConfigMap picket-suspensions yet"
	case a.self.AgentPod == "" && !l.anchor.optional:
		// systemd restarts an agent whose anchor has ended, and that one must not arm in
		// the last moments of an uninstall.
		l.unfit, l.detail = ReasonStarting, "the DaemonSet picket-anchor has no pod on this node yet"
	}
}

// gravestFault counts the faults that every start has for a moment only once they have lasted a term, and startTime.
func (a *Agent) gravestFault(now Instant) (reason Reason, problem string) {
	faults := a.life.faults
	if uid := a.orders.fencing.stray; uid != "" {
		return ReasonOutsideCgroup, "its default runtime runs pod " + string(uid) + " outside that pod's cgroup"
	}
	if len(faults) == 0 {
		return "", ""
	}
	if now.Since(faults[ReasonCrashLoop].since) > crashPenalty {
		delete(faults, ReasonCrashLoop)
	}
	if a.settings.DryRun {
		delete(faults, ReasonGuardUnavailable)
	}
	for _, grave := range [...]Reason{ReasonBadConfig, ReasonCrashLoop, ReasonDiskFailed} {
		if f, found := faults[grave]; found {
			return grave, f.problem
		}
	}
	for _, early := range [...]Reason{ReasonGuardUnavailable, ReasonGossipUnavailable, ReasonFenceUnavailable} {
		if f, found := faults[early]; found {
			if now.Since(f.since) >= max(a.settings.Timing.Term, startTime) {
				return early, f.problem
			}
			reason = ReasonStarting
		}
	}
	return reason, ""
}

// onlyBarsArming reports whether the reason leaves an armed node armed. Stopping pods needs
// no runtime, and a node that loses its runtime has all the more need of a fence.
func (r Reason) onlyBarsArming() bool { return r == ReasonStarting || r == ReasonFenceUnavailable }

// standDownReason is why the node should not be armed with that jury, if there is a reason.
func (a *Agent) standDownReason(now Instant, jury Jury) Reason {
	staysArmed := a.offer.Armed && a.life.unfit.onlyBarsArming()
	switch {
	case a.life.stopping && !a.staysArmedToTheEnd():
		if a.life.departure.shutdown {
			return ReasonShutdown
		}
		return ReasonStopped
	case a.life.unfit != "" && !staysArmed:
		return a.life.unfit
	case len(jury) < a.minJury():
		return ReasonNoJury
	case a.gossipLost:
		return ReasonGossipLost
	case a.settings.DryRun:
		return ReasonDryRun
	case a.offer.Armed:
		return ""
	case !a.orders.synced || a.juror.recovering:
		return ReasonStarting
	case now.Since(a.peers.grantedAt(jury)) >= a.timing().Suspect:
		return ReasonNoJury
	}
	return ""
}

// standDownUnheard lets an agent that the API refuses stand down without a write, once its
// pod is gone (rule 15). A node that is fenced or booting keeps its hold: it may have been revoked
// before its pod went, and a replica may carry out the deletions at any later time.
func (a *Agent) standDownUnheard() {
	// A shutdown takes the pod's cgroup away, and leaves the pod in the API.
	mayBeShutdown := !a.life.departure.answered || a.life.departure.shutdown
	if a.health.refused && a.life.podGone && !a.fenced() && !a.orders.boot.on && !mayBeShutdown {
		a.life.abandoned, a.bond = true, Bond{}
	}
}

// handOver fills in what the process needs in order to end.
func (a *Agent) handOver(now Instant, out *Output) {
	l := &a.life
	out.Handover = Handover{Pod: l.latestPod, Stopping: l.stopping, Uninstall: l.uninstall, Shutdown: l.departure.shutdown}
	if l.anchor.pledged && !l.anchor.replaced {
		out.Handover.Anchor = a.self.AgentPod
	}
	if l.stopping {
		l.stoppingAt = cmp.Or(l.stoppingAt, now)
	}
	if l.stopping && l.inPod && l.podListed && l.askedAt == 0 {
		l.askedAt, l.answerBy, out.ReadInstall = now, now.Add(InstallTimeout), true
	}
	out.Exit = l.stopping && now >= l.answerBy && a.mayExit(now)
}

// mayExit reports whether a stopping agent has nothing left to do, or has tried for long enough.
func (a *Agent) mayExit(now Instant) bool {
	l, lease, term := &a.life, &a.own.lease, a.timing().Term
	signalledFor := func(d time.Duration) bool { return l.signalledAt != 0 && now.Since(l.signalledAt) >= d }
	switch {
	case a.fenced():
		// It cannot disarm, so it does not hold up its successor. The guard keeps the hold.
		return signalledFor(0) && !a.awaitsRelease(now)
	case a.bond.Armed:
		return signalledFor(disarmTimeout)
	case signalledFor(lingerTimeout), l.inPod && now.Since(l.stoppingAt) >= lingerTimeout:
		// No signal comes to a stand-in, or if an etcd restore has undone the deletion of the pod.
		return true
	case a.disk.busy || a.juror.needed(now, term, l.uninstall):
		return false
	case l.abandoned && !a.juror.needed(now, term, true):
		return true
	case !l.abandoned && a.own.settled && lease.AgentLeft():
		return true
	}
	// No promise depends on the last write, so an agent outside a pod does not wait long for it.
	// systemd may have stopped its machine's API, and a package is removed after the chart.
	l.idleAt = cmp.Or(l.idleAt, now)
	return !l.inPod && now.Since(l.idleAt) >= lastWriteTimeout
}
