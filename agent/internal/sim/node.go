package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// kubeletSync is how soon a kubelet restarts a container that was killed.
	kubeletSync    = 2 * sec
	kubeletRenewal = 10 * sec
	// shutdownTime is how long a workload takes to end when it is asked to.
	shutdownTime = 8 * sec
)

// node is one machine.
type node struct {
	w     *world
	index int
	name  core.NodeName
	zone  string

	object nodeObject
	// pods lists the pods that have ever been bound here.
	pods []*pod

	// member means that the machine belongs to the cluster, under uid.
	member bool
	uid    core.NodeUID
	on     bool
	bootID core.BootID
	clock  clock
	// wall is the error of its wall clock.
	wall     time.Duration
	access   access
	settings core.Settings

	kubelet kubelet
	guard   guard
	fence   fence
	disk    disk
	agent   *agent
	// watchLag delays the agent's watches, and fenceLag each pass over the pods.
	watchLag, fenceLag time.Duration
	// crashing makes every agent die soon after its start.
	crashing bool
	// fault is what is wrong with every agent, and noImage keeps the kubelet from starting one.
	fault   core.Reason
	noImage bool
	// systemd starts the agent at boot, before the kubelet. picket's pod on the node is then its anchor.
	systemd bool
	// noBootHold means that nothing of picket's can start before the kubelet.
	noBootHold bool
	// noDeadline means that its kernel keeps none, and hadShortMargin that it has been told to count on that.
	noDeadline, hadShortMargin bool
	// apiserver is the one on the machine, which its kubelet uses.
	apiserver apiserver
	// heardAPIAt is when its agent's pings were last answered.
	heardAPIAt time.Duration
	// vouchedAt is when an operator last ran `picket release`, and vouching means that it has not decided yet.
	vouchedAt    time.Duration
	vouching     bool
	shuttingDown bool
	// suspended and requested are what operators have asked of the node, in the API.
	suspended, requested bool
	// sent counts its heartbeats and replies.
	sent int
	// fencedAt is when it last fenced.
	fencedAt time.Duration
}

type kubelet struct {
	stopped bool
	watch   watch
	// unheard means that its writes to its Node are refused. It reads, and starts pods, all the same.
	unheard   bool
	renewedAt time.Duration
}

func (n *node) join() {
	n.member, n.uid, n.disk = true, core.NodeUID(n.w.unique("node")), disk{}
	n.powerOn()
}

// leave takes the machine away, and deletes its Node with all that belongs to it.
func (n *node) leave() {
	n.powerOff()
	n.member = false
	n.w.reconcile()
}

func (n *node) powerOn() {
	if n.on || !n.member {
		return
	}
	if n.keptOff() {
		n.w.after(sec, n.powerOn)
		return
	}
	n.on, n.bootID, n.clock = true, core.BootID(n.w.unique("boot")), n.w.newClock()
	n.kubelet.watch.behind = true
	switch {
	case n.systemd:
		n.startAgent(nil, false)
	case n.disk.used && !n.noBootHold:
		n.guard.order = core.BootOrder(n.disk.stored, core.Restraint{})
		n.fence.enforce(n, n.guard.order, nil)
	}
}

// powerOff loses everything but the disk.
func (n *node) powerOff() {
	if n.agent != nil {
		n.agent.end()
	}
	n.on, n.shuttingDown, n.guard, n.fence = false, false, guard{}, fence{}
	for _, p := range n.pods {
		p.halt("stops")
		p.onNode = onNode{}
	}
}

func (n *node) kubeletUp() bool { return n.on && !n.kubelet.stopped && !n.shuttingDown }

func (n *node) kubeletConnected() bool {
	return n.kubeletUp() && n.w.reaches(n.access) && n.apiserver != apiserverFailing
}

// tick is the node's round of chores.
func (n *node) tick() {
	w, k := n.w, &n.kubelet
	if n.kubeletConnected() {
		if o := &n.object; !k.unheard && (o.uid != n.uid || o.bootID != n.bootID) {
			if o.uid != n.uid {
				*o = nodeObject{uid: n.uid}
			}
			o.bootID, o.version = n.bootID, w.unique("")
			w.changed(n)
		}
		if w.now-k.renewedAt >= kubeletRenewal || n.object.renewed == "" {
			// The version follows the wall clock, so the core must do no more than compare it.
			k.renewedAt, n.object.renewed = w.now, strconv.FormatInt(int64(w.now+n.wall), 10)
			if o := &n.object; o.marks.Full && !k.unheard {
				o.marks.Full, o.version = false, w.unique("")
				w.changed(n)
			}
		}
		n.follow()
	}
	for _, p := range n.pods {
		p.writeBack()
	}
	n.syncPods()
	if a := n.agent; a != nil && !a.hung {
		a.gossip()
		a.follow()
	}
}

func (n *node) podsChanged() {
	n.kubelet.watch.behind = true
	n.w.after(0, n.follow)
	n.tellAgent()
}

func (n *node) tellAgent() {
	if a := n.agent; a != nil {
		a.watch.behind = true
		n.w.after(0, a.follow)
	}
}

// follow is the kubelet's watch of its pods.
func (n *node) follow() {
	if !n.kubelet.watch.due() || n.object.uid != n.uid || !n.kubeletConnected() {
		return
	}
	boot, view := n.bootID, make([]podObject, len(n.pods))
	for i, p := range n.pods {
		view[i] = p.object
	}
	n.w.carry(&n.kubelet.watch, func() bool {
		if boot != n.bootID || !n.kubeletConnected() {
			return false
		}
		for i, object := range view {
			p := n.pods[i]
			if object.terminating && !p.seen.terminating {
				p.endAt = n.w.now + shutdownTime
			}
			p.seen = object
		}
		n.syncPods()
		return true
	}, n.follow)
}

// syncPods makes the node match the kubelet's view, which needs no API.
func (n *node) syncPods() {
	if !n.kubeletUp() {
		return
	}
	for _, p := range n.pods {
		switch wanted := p.seen.exists && !p.seen.terminating; {
		case wanted:
			n.start(p)
		case p.present:
			n.stop(p)
		case p.object.exists && p.seen.terminating && n.kubeletConnected():
			p.remove()
		}
	}
}

func (n *node) start(p *pod) {
	// A kubelet mounts an attachable volume only once the API has its claim.
	if p.storage().attachable() && !p.present {
		if p.object.inUse = p.object.inUse || n.kubeletConnected() && !n.kubelet.unheard; !p.object.inUse {
			return
		}
	}
	if !p.present {
		p.present = true
		n.fence.report(n)
	}
	switch {
	case p.workload == nil:
		if !n.systemd && !n.noImage && (n.agent == nil || n.agent.standIn) {
			n.startAgent(p, false)
		}
	case p.process == stopped && !p.spent && n.fence.action(p) == core.Run:
		p.run("starts")
	}
}

func (n *node) stop(p *pod) {
	if a := n.agent; a != nil && a.pod == p && !a.standIn {
		grace := gracePeriod
		if !p.seen.exists {
			grace = forcedGrace
		}
		a.terminate(grace)
		return
	}
	if p.process == running && p.seen.exists && n.w.now < p.endAt {
		return
	}
	p.halt("ends")
	// The unmount waits for the queue.
	if p.writeBack(); p.queued || p.sealed {
		return
	}
	p.present, p.mount = false, mount{}
	n.fence.report(n)
}

// bound lists the node's pods in the API.
func (n *node) bound() []*pod {
	return slices.DeleteFunc(slices.Clone(n.pods), func(p *pod) bool { return !p.object.exists })
}
