package sim

import (
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// powerOffRelease is one run of `picket release`. It drives core.PowerOffCheck as the real command does.
type powerOffRelease struct {
	w     *world
	node  *node
	clock clock
	check *core.PowerOffCheck
}

var objections = map[core.ObjectionKind]string{
	core.ObjectionOtherNode: "its Lease is another Node's", core.ObjectionDryRun: "it is in a dry run",
	core.ObjectionAgentWrote: "its agent has written", core.ObjectionKubeletWrote: "its kubelet has written",
	core.ObjectionBooted: "it has booted", core.ObjectionHeard: "a juror hears it",
}

// operatorPatience is how long an operator keeps trying to release a node before the machine is powered on.
const operatorPatience = 5 * time.Minute

func (n *node) holdsAtBoot() bool {
	s := n.disk.stored
	return s != nil && (s.Bond.Armed || s.Fence != "")
}

// keptOff reports whether the operator who has said that the machine is off still sees to that.
// Only a node that went down disarmed depends on it, and any other is powered on at any moment.
func (n *node) keptOff() bool {
	lease := n.object.readable()
	if n.vouchedAt == 0 || n.w.now-n.vouchedAt > operatorPatience || n.holdsAtBoot() {
		return false
	}
	pending := lease != nil && lease.Reason == core.ReasonPoweredOff &&
		(len(lease.Released) == 0 || slices.ContainsFunc(lease.Released, func(p core.ReleasedPod) bool { return !p.Deleted }))
	return n.vouching || pending
}

func (w *world) releasePoweredOff(n *node) {
	n.vouchedAt, n.vouching = w.now, true
	(&powerOffRelease{w: w, node: n, clock: w.newClock()}).sight()
}

// request makes one request. Any failure but a conflict ends the command.
func (r *powerOffRelease) request(serve func() core.Outcome, next func()) {
	r.w.request(new(accessOK), 15*sec, serve, func(outcome core.Outcome) {
		switch outcome {
		case core.OK:
			next()
		case core.Conflict:
			r.w.after(sec, r.sight)
		default:
			r.node.vouching = false
			r.w.say("op", "gives up on %s: %s", r.node.name, outcomes[outcome])
		}
	})
}

func (r *powerOffRelease) sight() {
	n, began := r.node, r.clock.read(r.w.now)
	s := core.Sighting{KubeletTerm: 4 * kubeletRenewal, Jurors: map[core.NodeName]core.Lease{}}
	readNode := func() core.Outcome {
		s.NodeUID, s.BootID, s.Kubelet = n.object.uid, n.object.bootID, n.object.renewed
		return core.OK
	}
	readJurors := func() core.Outcome {
		for _, seat := range s.Lease.Jury {
			if lease := r.w.node(seat.Node).object.readable(); lease != nil {
				s.Jurors[seat.Node] = *lease
			}
		}
		return core.OK
	}
	r.request(readNode, func() {
		r.request(func() core.Outcome { return n.readLease(&s.Lease) }, func() {
			r.request(readJurors, func() { r.decide(began, s) })
		})
	})
}

func (r *powerOffRelease) decide(began core.Instant, s core.Sighting) {
	w, n := r.w, r.node
	var (
		write     *core.Lease
		objection core.Objection
	)
	if r.check == nil {
		r.check = new(core.PowerOffCheck)
		*r.check, objection = core.NewPowerOffCheck(r.clock.read(w.now), s)
	} else {
		write, objection = r.check.Decide(began, s)
	}
	switch {
	case objection.Kind != 0:
		n.vouching = false
		w.say("op", "does not release %s: %s", n.name, objections[objection.Kind])
	case write == nil:
		w.after(time.Second, r.sight)
	default:
		r.request(func() core.Outcome {
			outcome := w.writeLease(n, *write)
			if outcome == core.OK {
				n.vouching = false
				w.say("op", "revokes %s", n.name)
				w.checkRevoke(n)
				n.tellAgent()
			}
			return outcome
		}, func() {})
	}
}
