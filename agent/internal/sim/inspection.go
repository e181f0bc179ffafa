package sim

import (
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

// inspection is one look at one node: three reads, a decision and its actions.
type inspection struct {
	*replica
	// process tells this run of the replica from later ones.
	process *core.Controller
	node    *node
	view    *view
	look    core.Look

	facts       core.Facts
	nodeVersion string
	plan        core.Plan
	deleted     int
}

// do makes one request, and goes on only if that succeeds.
func (s *inspection) do(at stage, serve func() core.Outcome, next func()) {
	if s.trap == at || s.trap == stageAny && s.w.chance(20) {
		s.trap, s.stalled = "", true
		s.w.say(s.name, "stalls before its next step on %s: %s", s.node.name, at)
	}
	if s.stalled {
		s.backlog = append(s.backlog, func() { s.do(at, serve, next) })
		return
	}
	request, timeout := s.w.request, 5*sec
	if at == stageWrite {
		request, timeout = s.w.requestWrite, core.SlowWrite
	}
	request(s.access, timeout, func() core.Outcome {
		s.w.load.replicas.add(s.w.now, realRequests[at])
		return serve()
	}, func(outcome core.Outcome) {
		switch {
		case s.process != s.core:
		case outcome == core.OK:
			next()
		default:
			s.end(outcome)
		}
	})
}

func (s *inspection) end(outcome core.Outcome) {
	s.queue.Done(s.now(), s.look, core.LookResult{Outcome: outcome, Facts: s.facts, Plan: s.plan})
	s.review()
}

func (s *inspection) readNode() {
	n := s.node
	s.do(stageNode, func() core.Outcome {
		if n.object.uid == "" {
			return core.Missing
		}
		s.nodeVersion = n.object.version
		s.facts.Node = core.NodeFacts{UID: n.object.uid, BootID: n.object.bootID, Marks: n.object.marks, Room: n.object.room, ReportsFirst: true}
		for _, p := range n.pods {
			if p.object.attached {
				s.facts.Node.Attached = append(s.facts.Node.Attached, p.volumes()...)
			}
			if p.object.inUse {
				s.facts.Node.InUse = append(s.facts.Node.InUse, p.volumes()...)
			}
		}
		return core.OK
	}, s.readPods)
}

func (s *inspection) readPods() {
	s.do(stagePods, func() core.Outcome {
		for _, p := range s.node.pods {
			if p.object.exists {
				// A replica looks up which volumes are local only after an operator's word, or for a pod that has not started.
				facts, lease := p.facts(), s.node.object.readable()
				facts.Tied = facts.Tied && (!facts.HasVolume || !p.object.inUse || lease != nil && lease.Reason == core.ReasonPoweredOff)
				s.facts.Pods = append(s.facts.Pods, core.BoundPod{
					Pod: facts, Volumes: p.volumes(), Attachable: p.volumes(), Pending: !p.object.inUse, Terminating: p.object.terminating,
					Sole: p.workload != nil && p.workload.sole,
				})
			}
		}
		return core.OK
	}, s.readLease)
}

func (s *inspection) readLease() {
	s.do(stageLease, func() core.Outcome {
		s.facts.Lease, s.facts.RoomNeeded = s.node.object.readable(), s.look.HeldDown && s.w.roomNeeded()
		return core.OK
	}, s.decide)
}

func (s *inspection) decide() {
	s.plan = s.look.Decide(s.facts)
	if blocked := s.plan.Blocked; blocked != "" && blocked != s.view.blocked {
		s.view.blocked = blocked
		s.w.say(s.name, "releases nothing from %s: %s", s.node.name, blocked)
	}
	if s.plan.Marks == s.facts.Node.Marks && !s.plan.ChangesRoom(s.facts) {
		s.write()
		return
	}
	at, o := stageMarks, &s.node.object
	if s.plan.Marks.OutOfService {
		at = stageOutOfService
	}
	s.do(at, func() core.Outcome {
		if o.version != s.nodeVersion {
			return core.Conflict
		}
		s.w.tellMarks(s.name, s.node, s.plan.Marks)
		if s.plan.Marks.Tainted && s.w.noTaint {
			s.w.fail(ErrMassFence, "%s is tainted", s.node.name)
		}
		o.marks, o.room, o.version = s.plan.Marks, s.plan.Room, s.w.unique("")
		s.node.detach()
		s.w.changed(s.node)
		return core.OK
	}, s.write)
}

func (s *inspection) write() {
	if s.plan.Write == nil {
		s.delete()
		return
	}
	s.do(stageWrite, func() core.Outcome {
		outcome := s.w.writeLease(s.node, *s.plan.Write)
		if outcome == core.OK {
			if s.facts.Lease.State != core.Revoked {
				s.w.say(s.name, "revokes %s, listing %v", s.node.name, releasedUIDs(s.plan.Write))
			}
			s.w.checkRevoke(s.node)
			s.node.tellAgent()
		}
		return outcome
	}, s.delete)
}

func (s *inspection) delete() {
	if s.deleted == len(s.plan.Delete) {
		s.evict()
		return
	}
	uid := s.plan.Delete[s.deleted]
	s.deleted++
	s.do(stageDelete, func() core.Outcome {
		for _, p := range s.node.pods {
			if p.uid == uid && p.object.exists {
				s.w.say(s.name, "deletes %s", uid)
				s.w.checkRelease(p)
				p.remove()
			}
		}
		return core.OK
	}, s.delete)
}

func (s *inspection) evict() {
	if len(s.plan.Evict) == 0 {
		s.end(core.OK)
		return
	}
	s.do(stageDelete, func() core.Outcome {
		for _, p := range s.node.pods {
			if slices.Contains(s.plan.Evict, p.uid) && p.object.exists && !p.object.terminating {
				s.w.say(s.name, "asks the kubelet to delete %s", p.uid)
				p.evict()
			}
		}
		return core.OK
	}, func() { s.end(core.OK) })
}
