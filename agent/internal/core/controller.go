package core

import (
	"cmp"
	"slices"
	"time"
)

// This file is the evidence that a controller replica gathers from its watches, and how
// long it waits before a node may be revoked or readmitted (rules 8, 9 and 17).

const (
	// ProbeInterval is how often a controller must prove its API access.
	ProbeInterval = 500 * time.Millisecond
	// leastOutage is the shortest gap between two proofs that it can tell from a slow answer.
	leastOutage = 2 * ProbeInterval
)

// Controller is the state machine of one controller replica. It is fed from
// watches, which may lag by any amount, and so it decides only which nodes to
// look at. What is done to them is decided by [Case.Decide], from fresh reads.
// Replicas share nothing and need no leader.
type Controller struct {
	nodes map[NodeName]*watchedLease
	marks map[NodeName]Marks
	// watched holds the nodes that may have a case. Only news can give any other one.
	watched map[NodeName]bool
	// contactAt is when the API last answered, and backAt when it began to.
	startedAt, contactAt, backAt Instant
}

// watchedLease is one node's Lease as the watch last showed it.
type watchedLease struct {
	lease Lease
	// since is when this replica first saw the revision, and listedAt its state and its list of released pods.
	since, listedAt Instant
	// waitFrom is when the node's grace after the last outage ends (rule 17).
	waitFrom Instant
	// inherited means that no outage has been seen, and waitFrom only allows for one just
	// before the replica started. A write by the node then ends that allowance.
	inherited bool
	// steadyFor is what the node said of the API in a write that this replica saw arrive, at steadyAt.
	steadyFor time.Duration
	steadyAt  Instant
	// accused and calm are since when most of its jurors report it, and since when
	// nothing speaks against it.
	accused, calm onset
}

// Marks is what picket has put on a Node.
type Marks struct {
	// Tainted stands for the taint picket.dev/isolated.
	Tainted bool
	// Partitioned is the reason of that condition while it is true.
	Partitioned Reason
	// OutOfService stands for picket's node.kubernetes.io/out-of-service taint.
	OutOfService bool
	// Blocklisted stands for the taint picket.dev/blocklisted. Only an operator removes it.
	Blocklisted bool
	// Full stands for a lowered number of allocatable pods, which no toleration gets past.
	Full bool
}

// NewController returns a replica that has seen nothing yet. For all it knows an
// outage has just ended, so a node gets its grace until the replica has seen it
// write, or its jurors say that there was none (rule 17).
func NewController(now Instant) *Controller {
	return &Controller{
		nodes: map[NodeName]*watchedLease{}, marks: map[NodeName]Marks{}, watched: map[NodeName]bool{},
		startedAt: now, contactAt: now, backAt: now,
	}
}

// SetLease takes in a Lease from the watch.
func (c *Controller) SetLease(now Instant, lease Lease) {
	s := c.nodes[lease.Node]
	if s == nil {
		s = &watchedLease{waitFrom: c.backAt.Add(lease.Timing.Grace), inherited: c.backAt == c.startedAt}
		c.nodes[lease.Node] = s
	}
	if s.lease.Stamp().after(lease.Stamp()) {
		// Only a restore turns a Lease back. It counts as an outage, however short.
		s.waitFrom, s.inherited = now.Add(lease.Timing.Grace), false
	}
	if s.lease.UID == lease.UID && lease.Renewed > s.lease.Renewed {
		s.steadyFor, s.steadyAt = lease.APISteadyFor, now
		if s.inherited {
			s.waitFrom, s.inherited = 0, false
		}
	}
	if s.lease.Stamp() != lease.Stamp() {
		s.since = now
	}
	if s.lease.UID != lease.UID || s.lease.State != lease.State || !slices.EqualFunc(s.lease.Released, lease.Released, func(a, b ReleasedPod) bool {
		return a.UID == b.UID && a.Deleted == b.Deleted
	}) {
		s.listedAt = now
	}
	s.lease, c.watched[lease.Node] = lease, true
	for _, report := range lease.Reports {
		if report.Reason != "" || report.Vote != (Stamp{}) {
			c.watched[report.Node] = true
		}
	}
}

// DeleteLease forgets a Lease that is gone or unreadable.
func (c *Controller) DeleteLease(node NodeName) { delete(c.nodes, node) }

// SetMarks takes in a Node from the watch. A deleted Node has no marks.
func (c *Controller) SetMarks(node NodeName, marks Marks) {
	c.watched[node] = true
	if marks == (Marks{}) {
		delete(c.marks, node)
	} else {
		c.marks[node] = marks
	}
}

// Contact says that the API has answered a read which no cache can serve. The
// caller tries one every ProbeInterval.
func (c *Controller) Contact(now Instant) {
	if gap := now.Since(c.contactAt); gap > leastOutage {
		c.backAt = now
		for _, s := range c.nodes {
			if t := s.lease.Timing; gap > t.Term {
				s.waitFrom, s.inherited = now.Add(t.Grace), false
			}
		}
	}
	c.contactAt = now
}

// cases lists the nodes that need a look, by name. The Queue has each looked at when
// its Case changes, and from time to time while it is listed.
func (c *Controller) cases(now Instant) []Case {
	cases := make([]Case, 0, len(c.marks))
	surplus := c.surplusTaints()
	for node := range c.watched {
		s := c.nodes[node]
		if s == nil {
			delete(c.watched, node)
			continue
		}
		tally := s.lease.tally(now, c.nodes)
		k := c.weigh(now, s, tally, surplus[node])
		if k.lost(&s.lease) || len(s.lease.Spent) > 0 || c.marks[node] != (Marks{}) {
			cases = append(cases, k)
		} else if tally.accusers == 0 {
			delete(c.watched, node)
		}
	}
	for node, marks := range c.marks {
		if c.nodes[node] == nil && marks.OutOfService {
			cases = append(cases, Case{Node: node, marks: marks})
		}
	}
	slices.SortFunc(cases, func(a, b Case) int { return cmp.Compare(a.Node, b.Node) })
	return cases
}

// surplusTaints names the nodes that do without their hold-down, so that hold-downs never
// have half of the cluster tainted. The nodes that are unwell count first, and then those that
// have fenced most.
func (c *Controller) surplusTaints() map[NodeName]bool {
	allowed := max((len(c.nodes)-1)/2, 1)
	if len(c.marks) <= allowed {
		return nil
	}
	var well []*Lease
	for node, marks := range c.marks {
		if s := c.nodes[node]; s == nil || !marks.Tainted {
			continue
		} else if s.calm == 0 {
			allowed--
		} else {
			well = append(well, &s.lease)
		}
	}
	slices.SortFunc(well, func(a, b *Lease) int { return cmp.Or(cmp.Compare(b.Fences, a.Fences), cmp.Compare(a.Node, b.Node)) })
	surplus := map[NodeName]bool{}
	for i, lease := range well {
		surplus[lease.Node] = i >= allowed
	}
	return surplus
}

// lost reports whether the node must be tainted, going by the Lease that the Case was made from.
func (k Case) lost(lease *Lease) bool {
	return k.Accused != "" || k.revocable || lease.Held || lease.State.stopped() || len(lease.Stuck) > 0
}

// weigh makes a Case of the evidence on one node.
func (c *Controller) weigh(now Instant, s *watchedLease, tally tally, surplus bool) Case {
	lease := &s.lease
	t := lease.Timing
	k := Case{Node: lease.Node, stamp: lease.Stamp(), marks: c.marks[lease.Node]}
	if lease.State == Armed && tally.accusers > len(lease.Jury)/2 {
		k.Accused = tally.reason
	}
	k.mayListMore = lease.State == Revoked && now.Since(s.listedAt) >= t.Term/2
	s.accused.set(now, k.Accused != "")

	// After an outage even Fenced waits: it may come from a restore, and a node's
	// request from before can take the whole grace to time out (rule 17).
	noOutage := s.inherited && tally.steady >= lease.Jury.Votes()
	inTouch := now.Since(c.contactAt) <= max(t.Term, leastOutage) && (noOutage || now >= s.waitFrom.Add(t.wait()))
	waited := now.Since(s.since) >= t.wait() // rule 9
	writeHasExpired := lease.State == Armed && waited
	switch {
	case !inTouch:
	case lease.State != Fenced && !writeHasExpired:
	case tally.overtaken:
		k.blocked = ReasonLeaseBehind
	case lease.State == Fenced || tally.votes >= lease.Jury.Votes(): // rules 11 and 8
		k.revocable = true
	case s.accused.lasted(now, t.Grace+2*t.wait()):
		// Even a node that lost only the API has fenced and been voted on by now.
		k.blocked = ReasonTooFewVotes
	}

	// A node counts as stable only if it has also written since it became so. The
	// reports on a dead node lapse too, for instance during an API outage.
	s.calm.set(now, k.Accused == "" && lease.well())
	alive := lease.State == Disarmed || s.since > Instant(s.calm)
	recovered := alive && lease.fit() && s.calm.lasted(now, min(t.HoldDown(0), t.HoldDown(lease.Fences)))
	k.stable = recovered && (surplus || s.calm.lasted(now, t.HoldDown(lease.Fences)))
	k.HeldDown = recovered && !k.stable
	return k
}

// tally is what the jury named in a Lease says about it.
type tally struct {
	votes, accusers int
	reason          Reason
	// steady counts the jurors by whose word any outage ended before the node's head start.
	steady int
	// overtaken means that a juror has heard a later revision, as after an etcd restore.
	overtaken bool
}

// HasVoted reports whether the juror's own record has its vote on that very revision of a Lease.
func (j Juror) HasVoted(own *Record, on *Lease) bool {
	report, _ := own.report(on.Node)
	return own.Juror == j.ID && report.Vote == on.Stamp()
}

// tally counts the votes on this very revision, from the jurors that it names (rule 8).
func (l *Lease) tally(now Instant, jurors map[NodeName]*watchedLease) (t tally) {
	for _, seat := range l.Jury {
		juror := jurors[seat.Node]
		if juror == nil || juror.lease.Juror != seat.ID {
			continue
		}
		report, _ := juror.lease.report(l.Node)
		t.overtaken = t.overtaken || report.Heard.after(l.Stamp())
		if juror.steadyFor > 0 && juror.steadyFor+now.Since(juror.steadyAt) >= l.Timing.Grace+l.Timing.wait() {
			t.steady++
		}
		voted := seat.HasVoted(&juror.lease.Record, l)
		if voted {
			t.votes++
		}
		// A vote is final. A report lapses with the Lease of the juror that made it.
		reported := report.Reason != "" && now.Since(juror.since) < reportLife(juror.lease.Timing)
		if voted || reported {
			t.accusers++
			if t.reason == "" || t.reason == ReasonIsolated {
				t.reason = cmp.Or(report.Reason, ReasonIsolated)
			}
		}
	}
	if t.reason == ReasonIsolated && l.Trouble.Has(TroubleGossip) {
		t.reason = ReasonMajorityLost
	}
	return t
}

func reportLife(t Timing) time.Duration { return 2*t.Renewal + t.Term }

// fit reports whether the record gives no cause to keep the node tainted.
func (r *Record) fit() bool { return r.well() && r.Settling == "" && len(r.Stuck) == 0 }

// well reports whether the node runs and has no trouble. Its hold-down counts from then,
// even if it still has to clear up after a fence.
func (r *Record) well() bool {
	untroubled := r.State == Armed && r.Trouble == 0
	return !r.Held && (r.State == Disarmed || untroubled)
}
