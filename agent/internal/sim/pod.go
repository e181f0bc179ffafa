package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// workload is a controller that wants one pod.
type workload struct {
	name string
	mode core.Mode
	// storage is empty for a workload with no volume.
	storage storage
	// A bare workload's pod has no owner.
	bare bool
	// A sole workload wants a single copy, and a tolerant one's pods ignore every taint.
	sole, tolerant bool
	runtime        runtimeClass
	// home is the only node on which it can run, if there is one. tied means that its pods say so.
	home       *node
	tied       bool
	priority   int32
	pauseLimit time.Duration
	// linkEnds is the end of its permit from another cluster, or zero if it needs none.
	linkEnds time.Duration
	pods     []*pod
}

// runtimeClass is empty for the node's default runtime.
type runtimeClass string

const (
	ownRuntime runtimeClass = "own-runtime"
	// strayRuntime runs its pods outside their cgroups.
	strayRuntime runtimeClass = "stray"
)

func (p *pod) strays() bool { return p.workload != nil && p.workload.runtime == strayRuntime }

// podObject is a pod as the API holds it.
type podObject struct {
	exists, terminating bool
	mode                core.Mode
	// attached means that the Node's status lists its volume, and inUse that the kubelet has claimed it there.
	attached, inUse bool
	// evicting means that the taint manager has tried to delete it.
	evicting bool
}

type processState uint8

const (
	stopped processState = iota
	running
	paused
)

// onNode is what a node has of a pod, until it reboots.
type onNode struct {
	// seen is the kubelet's view.
	seen    podObject
	present bool
	process processState
	mount
	endAt time.Duration
}

// pod is a workload's pod, or an agent's when workload is nil.
type pod struct {
	uid      core.PodUID
	node     *node
	workload *workload
	object   podObject
	onNode
	standing
}

func (w *world) createPod(uid string, n *node, of *workload, mode core.Mode) *pod {
	p := &pod{uid: core.PodUID(uid), node: n, workload: of, object: podObject{exists: true, mode: mode, attached: of != nil && of.storage.attachable()}}
	w.pods, n.pods = append(w.pods, p), append(n.pods, p)
	n.podsChanged()
	return p
}

func (w *world) place(l *workload, n *node) {
	l.pods = append(l.pods, w.createPod(l.name+"-"+strconv.Itoa(len(l.pods)+1), n, l, l.mode))
}

func (p *pod) facts() core.Pod {
	facts := core.Pod{UID: p.uid, Mode: p.object.mode, Pinned: p.workload == nil, Owned: true}
	if l := p.workload; l != nil {
		facts.Owned, facts.Priority, facts.HasVolume = !l.bare, l.priority, l.storage != ""
		facts.Tied, facts.PauseLimit, facts.OwnRuntime = l.tied, l.pauseLimit, l.runtime != ""
	}
	return facts
}

func (p *pod) volumes() []core.VolumeName {
	if !p.storage().attachable() {
		return nil
	}
	return []core.VolumeName{core.VolumeName(p.uid)}
}

func (p *pod) run(how string) {
	if p.process == paused {
		p.node.w.checkThaw(p)
	} else {
		p.starts, p.outlived = p.starts+1, false
	}
	p.process, p.queued = running, p.storage() != ""
	if (p.queued || p.workload.runtime != "") && !p.started {
		p.started = true
		p.node.fence.report(p.node)
	}
	p.node.w.say(p.node.name, "pod %s %s", p.uid, how)
	p.node.w.checkRun(p)
}

func (p *pod) halt(how string) {
	if p.process != stopped {
		p.process = stopped
		p.node.w.say(p.node.name, "pod %s %s", p.uid, how)
	}
}

func (p *pod) remove() {
	p.object.exists = false
	p.node.podsChanged()
}

// evict deletes a pod gracefully.
func (p *pod) evict() {
	p.object.terminating = true
	p.node.podsChanged()
}

func inAPI(p *pod) bool { return p.object.exists }

// current returns the workload's pod in the API, if it has one.
func (l *workload) current() *pod {
	if i := slices.IndexFunc(l.pods, inAPI); i >= 0 {
		return l.pods[i]
	}
	return nil
}

func (n *node) agentPod() *pod {
	if i := slices.IndexFunc(n.pods, func(p *pod) bool { return p.workload == nil && p.object.exists }); i >= 0 {
		return n.pods[i]
	}
	return nil
}

// reconcile stands for Kubernetes' own controllers and its scheduler.
func (w *world) reconcile() {
	if w.api.down {
		return
	}
	for _, n := range w.nodes {
		if o := &n.object; o.uid != "" && (!n.member || o.uid != n.uid) {
			*o = nodeObject{}
			for _, p := range n.pods {
				p.object = podObject{}
			}
			n.podsChanged()
			w.changed(n)
		}
		switch p := n.agentPod(); {
		case p == nil && n.object.uid != "" && !w.uninstalled:
			w.createPod(w.unique("agent"), n, nil, core.ModeExempt)
		case p != nil && !p.object.terminating && w.uninstalled:
			p.evict()
		}
		n.detach()
	}
	for _, l := range w.workloads {
		if l.current() == nil {
			if n := w.schedule(l); n != nil {
				w.place(l, n)
			}
		}
	}
}

// detach lets go of volumes that are unmounted. On a node that is out of service
// it takes the taint's word for that, and deletes terminating pods by force.
func (n *node) detach() {
	forced := n.object.marks.OutOfService
	for _, p := range n.pods {
		if forced && p.workload != nil && p.object.exists && p.object.terminating {
			n.w.say("k8s", "deletes %s, as %s is out of service", p.uid, n.name)
			n.w.checkRelease(p)
			p.remove()
		}
		if p.object.attached && !p.object.exists && (forced || !p.present && n.kubeletConnected()) {
			p.object.attached, n.object.version = false, n.w.unique("")
		}
	}
}

// roomNeeded reports whether some workload waits for a node.
func (w *world) roomNeeded() bool {
	return w.fleet == nil && slices.ContainsFunc(w.workloads, func(l *workload) bool { return l.current() == nil && w.schedule(l) == nil })
}

// schedule picks the node with the fewest pods, of those that take the workload's.
func (w *world) schedule(l *workload) *node {
	if w.fleet != nil {
		return w.fleet.schedule()
	}
	var best *node
	for _, n := range w.nodes {
		fits := l.home == nil || l.home == n
		full := n.object.marks.Full && len(n.bound()) >= n.object.room
		takes := n.object.uid != "" && !full && (l.tolerant || !n.object.marks.Tainted)
		if fits && takes && (best == nil || len(n.bound()) < len(best.bound())) {
			best = n
		}
	}
	return best
}
