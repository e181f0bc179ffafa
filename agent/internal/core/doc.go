// Package core holds every decision that picket makes, as state machines that read no
// clock and open nothing. Callers feed in time, messages and results, and carry out what
// comes back. The agent, the controller, `picket release` and the simulator all drive
// this same code.
//
// [Agent] is one node: the holder of a permit, and a juror for other nodes. [Controller]
// and its [Queue] are one replica of the cluster side. [PowerOffCheck] is one run of
// `picket release`.
//
// # The argument
//
// A node runs its pods only while it has a permit, which lasts one term from a heartbeat
// that its jury has granted or from a write that the API has acknowledged. A juror votes
// once it has granted nothing for longer than that, and never grants that revision again.
// Any set of jurors that is large enough to grant shares a member with any set that is large
// enough to release. So when a replica has the votes, and has itself seen no write for as
// long, the permit is over and the pods have stopped. It records that by a conditional
// write, which a living node would have defeated by writing first.
//
// # What to read
//
// Start with record.go and message.go, which are what nodes say, and with [Agent.Step]. The
// promise that a pod never runs twice then rests on these files, in this order:
//
//	permit.go, bond.go, peers.go   the node: its permit, its writes, its fence
//	margin.go                      how long others must wait for that fence
//	resume.go                      the end of a fence
//	juror.go                       grants and votes
//	controller.go, release.go      the evidence, and what a replica does with it
//	orders.go, volumes.go          what a fence does to each pod
//	lifecycle.go, boot.go          arming, standing down, exiting and rebooting
//	shutdown.go, eviction.go       a machine that shuts down, and Kubernetes' own evictions
//	poweroff.go, demands.go        what operators and add-ons may ask
//
// A mistake in the others cannot make a pod run twice. health.go, oddoneout.go and brokenlink.go
// decide on fences for trouble that leaves the permit alive. seating.go chooses the jury. pacing.go
// and queue.go bound the load on the API, and rhythm.go that on the node. status.go is what people are told.
//
// # Where each rule is kept
//
// The rules are those of docs/protocol.md.
//
//	 1  a permit counts from the sending          peer.replied, Agent.Wrote, Agent.expire
//	 2  heartbeats name a committed revision      Agent.heartbeats
//	 3  obey every record the Lease may hold      Bond.with, Agent.renew, Agent.makeOffer
//	 4  vote only after a silence                 subject.voteAt, Agent.serve
//	 5  a vote is final                           jurorState.mayGrant
//	 6  a vote is on disk first                   jurorState.saved, jurorState.adopt
//	 7  silence counts from a start or a naming   jurorState.open, subject.name
//	 8  enough votes on this revision             Lease.tally, Controller.weigh
//	 9  the replica waits too                     Controller.weigh
//	10  revoke, then delete what was read         Case.Decide, Plan.release
//	11  fenced only when verified                 Agent.draftHeld, Agent.startFence
//	12  released pods are banned                  podOrders.ban, Agent.releasedAreGone
//	13  spared only while the Lease says so       podOrders.actionFor, Facts.stopped
//	14  read in order, write on conditions        the callers, as Facts and Plan demand
//	15  only this boot and this agent's pod       Case.Decide, Plan.requireAgentPod, Agent.standDownUnheard, Agent.startBootHold, BootOrder
//	16  history does not repeat                   ownLease.found, ownLease.pass, Agent.orphan
//	17  grace after an outage                     Controller.Contact, health.restore, Agent.mayResume
//	18  a volume must be fenceable                Survey.assess, Facts.silenced
//	19  seal what was promised                    podOrders.decide, podOrders.banSealed
//	20  an operator's word, after a check         PowerOffCheck.Decide
//	21  grants end a fence that nobody was told   Agent.countGrants, jurorState.letsResume, Agent.draftHeld
//	22  thaw only what nobody has replaced        Agent.weighAbsence, Agent.limitPauses
//	23  no eviction of a sole pod that may run    Facts.DecideEvictions
//	24  a shutdown leaves the node armed          Agent.staysArmedToTheEnd, Agent.fenceForShutdown
//	25  a revoked node has no room                Plan.fill
//	26  the kernel keeps the deadline             the caller, as Guard demands
//	27  a stopped node may say so                 Agent.hasStopped, subject.voteAt
//	28  a short margin needs the kernel           Agent.offeredTiming
//
// The odd one out is found by Agent.oddOneOut and wellRun.covers.
//
// Nothing here is safe for concurrent use. Slices that cross the boundary, in either
// direction, are never modified afterwards.
package core
