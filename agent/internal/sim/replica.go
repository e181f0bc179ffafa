package sim

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// stage names an action before which a replica can be made to stall.
type stage string

const (
	stageAny          stage = "any"
	stageNode         stage = "node"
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
	// missed lists the nodes that have changed since the watch last showed them.
	missed []*node
	views  []view
	queue  *core.Queue
	// The queue rests until reviewAt. reviewDue means that news is waiting for that.
	reviewAt  time.Duration
	reviewDue bool

	// trap is where it will stall, and backlog what it will do when it wakes.
	trap    stage
	stalled bool
	backlog []func()
}

// view is what the replica has been shown of one node.
type view struct {
	shown  nodeObject
	missed bool
	// blocked is the last reason that it gave for releasing nothing.
	blocked core.Reason
}

func (r *replica) restart() {
	r.clock = r.w.newClock()
	r.core, r.views = core.NewController(r.now()), make([]view, len(r.w.nodes))
	r.missed, r.stalled, r.backlog = nil, false, nil
	r.miss(r.w.nodes)
	r.queue = core.NewQueue(r.core, string(r.name))
}

func (r *replica) miss(nodes []*node) {
	r.watch.behind = true
	for _, n := range nodes {
		if v := &r.views[n.index]; !v.missed {
			v.missed, r.missed = true, append(r.missed, n)
		}
	}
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
		r.w.load.replicas.add(r.w.now, 1)
		r.follow()
		r.reviewEvictions()
	}
	r.review()
}

func (r *replica) follow() {
	if !r.watch.due() || !r.connected() {
		return
	}
	c, nodes, objects := r.core, r.missed, make([]nodeObject, len(r.missed))
	for i, n := range nodes {
		objects[i], r.views[n.index].missed = n.object, false
		objects[i].lease = n.object.readable()
	}
	r.missed = nil
	r.w.carry(&r.watch, func() bool {
		if c != r.core || !r.connected() {
			r.miss(nodes)
			return false
		}
		for i, object := range objects {
			name, shown := nodes[i].name, &r.views[nodes[i].index].shown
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
	switch {
	case r.stalled:
	case r.w.now >= r.reviewAt:
		for _, look := range r.queue.Next(r.now()) {
			r.inspect(look)
		}
		r.reviewAt = r.w.now + r.queue.Rest()
	case !r.reviewDue:
		r.reviewDue = true
		r.w.agenda.push(r.reviewAt, func() {
			r.reviewDue = false
			r.review()
		})
	}
}

func (r *replica) inspect(look core.Look) {
	n := r.w.node(look.Node)
	(&inspection{replica: r, process: r.core, node: n, view: &r.views[n.index], look: look}).readNode()
}
