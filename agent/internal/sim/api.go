package sim

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// access is the state of one machine's path to the API.
type access string

const (
	accessOK      access = "ok"
	accessCut     access = "cut"     // nothing gets through
	accessMute    access = "mute"    // requests are carried out, and replies lost
	accessUnacked access = "unacked" // the same, for an agent's writes only
	accessLate    access = "late"    // requests time out, and are carried out later
	accessSlow    access = "slow"    // replies take seconds
	accessRefuse  access = "refuse"  // 401, 403 or 429, for picket alone
	accessFlaky   access = "flaky"   // any of these, by chance
)

var flakes = [...]access{accessOK, accessOK, accessOK, accessOK, accessCut, accessMute, accessLate, accessSlow, accessRefuse}

// webhook is the state of an admission webhook on picket's Leases.
type webhook string

const (
	webhookOff  webhook = "off"
	webhookDead webhook = "dead" // it fails closed
	webhookSlow webhook = "slow" // it fails open, after webhookTimeout

	webhookTimeout = 10 * sec
)

// apiserver is the state of one that runs on a node. Most nodes have none.
type apiserver string

const (
	apiserverOK      apiserver = "ok"
	apiserverFailing apiserver = "fail" // it answers, and has lost etcd
)

// apiServer is the control plane. Its objects are kept beside what they describe.
type apiServer struct {
	// silent means that while it is down, not even a ping is answered.
	down, silent bool
	webhook      webhook
	// backup puts every object back as it was.
	backup func()
}

// nodeObject is what the API holds on one node.
type nodeObject struct {
	// uid is empty when there is no such Node.
	uid     core.NodeUID
	version string
	bootID  core.BootID
	marks   core.Marks
	// room is the number of allocatable pods, while the marks say that the node is full.
	room int
	// lease is picket's, and is replaced rather than modified.
	lease *core.Lease
	// garbled means that nobody can read the Lease's record.
	garbled bool
	// renewed stands for the kubelet's Lease.
	renewed string
}

// reaches reports whether watches and the kubelet get through.
func (w *world) reaches(path access) bool {
	return !w.api.down && path != accessCut && path != accessMute && path != accessLate
}

// request carries out serve at the API at most once, and calls answer exactly once.
func (w *world) request(path *access, timeout time.Duration, serve func() core.Outcome, answer func(core.Outcome)) {
	fate, deadline := *path, w.now+timeout
	if fate == accessFlaky {
		fate = flakes[w.rand.IntN(len(flakes))]
	}
	fail := func() {
		at := deadline
		if w.chance(50) {
			at = min(at, w.now+w.upTo(sec))
		}
		w.agenda.push(at, func() { answer(core.Failed) })
	}
	w.after(ms+w.upTo(10*ms), func() {
		switch {
		case w.api.down || fate == accessCut:
			fail()
		case fate == accessRefuse:
			answer(core.Refused)
		case fate == accessLate:
			fail()
			w.after(w.upTo(3*timeout), func() {
				if !w.api.down {
					serve()
				}
			})
		default:
			outcome, delay := serve(), ms
			if fate == accessSlow {
				delay = w.upTo(timeout)
			}
			if fate == accessMute || w.now+delay > deadline {
				fail()
			} else {
				w.after(delay, func() { answer(outcome) })
			}
		}
	})
}

// requestWrite is request for a write to a Lease, which has to pass the webhook.
func (w *world) requestWrite(path *access, timeout time.Duration, serve func() core.Outcome, answer func(core.Outcome)) {
	switch {
	case w.api.webhook == webhookDead:
		w.request(path, timeout, func() core.Outcome { return core.Refused }, answer)
	case !w.reaches(*path) && timeout >= core.SlowWrite:
		// The real client pings, and does not wait that long on a dead connection.
		w.request(path, webhookTimeout, serve, answer)
	case w.api.webhook != webhookSlow || !w.reaches(*path):
		w.request(path, timeout, serve, answer)
	case timeout <= webhookTimeout:
		w.after(timeout, func() { answer(core.Failed) })
	default:
		w.after(webhookTimeout, func() { w.request(path, timeout-webhookTimeout, serve, answer) })
	}
}

// writeLease is a conditional update, or a creation when the version is empty.
func (w *world) writeLease(n *node, lease core.Lease) core.Outcome {
	old := n.object.lease
	switch {
	case old == nil && lease.Version != "":
		return core.Missing
	case old == nil && n.object.uid == "":
		return core.Refused
	case old == nil:
		lease.UID = core.LeaseUID(w.unique("lease"))
	case old.Version != lease.Version || old.UID != lease.UID:
		return core.Conflict
	}
	lease.Version = w.unique("")
	n.object.lease, n.object.garbled = &lease, false
	if w.audit != nil {
		w.audit.Lease(lease)
	}
	if w.verbose {
		w.detail(n.name, "lease %s", describe(&lease))
	}
	w.changed(n)
	return core.OK
}

func (n *node) readLease(into *core.Lease) core.Outcome {
	if n.object.lease == nil {
		return core.Missing
	}
	*into = *n.object.lease
	if n.object.garbled {
		into.Record = core.Record{}
		return core.Unreadable
	}
	return core.OK
}

func (o *nodeObject) readable() *core.Lease {
	if o.garbled {
		return nil
	}
	return o.lease
}

// changed tells the controllers' watches of a write to the nodes' objects.
func (w *world) changed(nodes ...*node) {
	for _, r := range w.replicas {
		r.miss(nodes)
		r.follow()
	}
}

// watch shows a client the API as it was a while ago. It never goes backwards.
type watch struct {
	behind, busy bool
	// lag is added to the usual few milliseconds.
	lag time.Duration
}

func (v *watch) due() bool { return v.behind && !v.busy }

// carry shows a view taken now, if the client is still there to see it.
func (w *world) carry(v *watch, show func() bool, again func()) {
	v.behind, v.busy = false, true
	w.after(ms+w.upTo(20*ms)+v.lag, func() {
		v.busy = false
		if show() {
			again()
		} else {
			v.behind = true
		}
	})
}

// takeBackup stands for an etcd snapshot.
func (w *world) takeBackup() {
	var nodes []nodeObject
	var pods []podObject
	for _, n := range w.nodes {
		nodes = append(nodes, n.object)
	}
	for _, p := range w.pods {
		pods = append(pods, p.object)
	}
	w.api.backup = func() {
		for i, n := range w.nodes {
			n.object = nodes[i]
			n.podsChanged()
		}
		for i, p := range w.pods {
			p.object.exists = false
			if i < len(pods) {
				p.object = pods[i]
			}
			// The API wants the pod again, and has forgotten its replacement.
			p.released = p.released && !p.object.exists
		}
		w.changed(w.nodes...)
	}
}
