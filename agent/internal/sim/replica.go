package sim

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// lookAgain is how often a replica looks at a Case that has not changed.
const lookAgain = 2 * sec

// stage names an action before which a replica can be made to stall.
type stage string

const (
	stageAny          stage = "any"
	stagePods         stage = "pods"
	stageLease        stage = "lease"
	stageMarks        stage = "marks"
	stageOutOfService stage = "out-of-service"
	stageWrite        stage = "write"
	stageDelete       stage = "delete"
)

// replica is one controller replica. It drives core.Controller as the real one does.
type replica struct {
	w    *world
	name core.NodeName
	// access is its own path to the API, or that of the node which carries it.
	access *access
	clock  clock
	core   *core.Controller
	watch  watch
	shown  [maxNodes]nodeObject
	looks  [maxNodes]look

	// trap is where it will stall, and backlog what it will do when it wakes.
	trap    stage
	stalled bool
	backlog []func()
}

// look is the replica's latest look at one node.
type look struct {
	busy bool
	at   time.Duration
	seen core.Case
	// blocked is the last reason that it gave for releasing nothing.
	blocked core.Reason
}

func (r *replica) restart() {
	r.clock = r.w.newClock()
	r.core, r.shown, r.looks = core.NewController(r.now()), [maxNodes]nodeObject{}, [maxNodes]look{}
	r.watch.behind, r.stalled, r.backlog = true, false, nil
}

func (r *replica) now() core.Instant { return r.clock.read(r.w.now) }

func (r *replica) connected() bool {
	return !r.stalled && r.w.reaches(*r.access) && *r.access != accessRefuse
}

func (r *replica) resume() {
	backlog := r.backlog
	r.trap, r.stalled, r.backlog = "", false, nil
	for _, do := range backlog {
		do()
	}
}

func (r *replica) tick() {
	if r.connected() {
		r.core.Contact(r.now())
		r.follow()
	}
	r.review()
}

func (r *replica) follow() {
	if !r.watch.due() || !r.connected() {
		return
	}
	c, view := r.core, make([]nodeObject, len(r.w.nodes))
	for i, n := range r.w.nodes {
		view[i] = n.object
		view[i].lease = n.object.readable()
	}
	r.w.carry(&r.watch, func() bool {
		if c != r.core || !r.connected() {
			return false
		}
		for i, object := range view {
			name, shown := r.w.nodes[i].name, &r.shown[i]
			switch object.lease {
			case shown.lease:
			case nil:
				c.DeleteLease(name)
			default:
				c.SetLease(r.now(), *object.lease)
			}
			if object.marks != shown.marks {
				c.SetMarks(name, object.marks)
			}
			*shown = object
		}
		r.review()
		return true
	}, r.follow)
}

func (r *replica) review() {
	if r.stalled {
		return
	}
	for _, k := range r.core.Cases(r.now()) {
		n := r.w.node(k.Node)
		if l := &r.looks[n.index]; !l.busy && (l.seen != k || r.w.now-l.at >= lookAgain) {
			l.busy, l.at, l.seen = true, r.w.now, k
			(&inspection{replica: r, process: r.core, node: n, look: l, kase: k, restores: r.w.api.restores}).readNode()
		}
	}
}
