package sim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/picket-dev/picket/agent/internal/core"
)

// do carries out a command. docs/simulator.md lists them all.
func (c *command) do(verb string) {
	if (verb == "cluster") != (len(c.nodes) == 0) {
		c.reject(verb)
		return
	}
	switch verb {
	case "cluster":
		c.cluster()
	case "pod":
		l := &workload{bare: c.flag("bare"), tied: c.flag("tied"), mode: core.ModePause}
		l.sole, l.tolerant = c.flag("sole"), c.flag("tolerant")
		picky := c.flag("picky")
		for _, kind := range []runtimeClass{ownRuntime, strayRuntime} {
			if c.flag(string(kind)) {
				l.runtime = kind
			}
		}
		if c.flag("probed") {
			l.pauseLimit = probeLimit
		}
		for _, kind := range []storage{blockVolume, share, directDisk, opaque} {
			if c.flag(string(kind)) {
				l.storage = kind
			}
		}
		l.name = c.word()
		on := c.group()
		if len(c.words) > 0 {
			l.mode = c.mode()
		}
		if c.err == nil {
			if l.tied || picky {
				l.home = on[0]
			}
			c.workloads = append(c.workloads, l)
			c.place(l, on[0])
		}
	case "start":
		c.start()
	case "run":
		c.run(c.duration())
	case "heal":
		c.heal()
	case "expect":
		c.expect()
	case "controller":
		c.controller()
	default:
		if !c.breakNetwork(verb) && !c.breakNode(verb) && !c.administer(verb) {
			c.reject(verb)
		}
	}
}

// cluster builds the nodes, and two replicas: c1 on n1, and c2 beside the API.
func (c *command) cluster() {
	w := c.world
	w.lazy, w.attended, w.aligned = c.flag("lazy"), c.flag("attended"), c.flag("aligned")
	twoNodes := c.flag("two-nodes")
	size := c.number(maxNodes)
	settings := core.Settings{Timing: c.timing(), TwoNodes: twoNodes, KillAfter: killAfter}
	zones := []string{""}
	if c.flag("zones") {
		zones = strings.Split(c.word(), ",")
	}
	if size == 0 {
		c.reject("0")
		return
	}
	for i := range size {
		n := w.addNode(zones[i%len(zones)], settings)
		n.join()
		w.every(kubeletSync, n.tick)
	}
	w.startControllers(&w.nodes[0].access, new(accessOK))
}

func (w *world) addNode(zone string, settings core.Settings) *node {
	i := len(w.nodes)
	n := &node{w: w, index: i, name: core.NodeName("n" + strconv.Itoa(i+1)), zone: zone, access: accessOK, settings: settings}
	w.nodes = append(w.nodes, n)
	return n
}

// startControllers starts Kubernetes' own, and a replica on each path to the API.
func (w *world) startControllers(paths ...*access) {
	for i, path := range paths {
		r := &replica{w: w, name: core.NodeName("c" + strconv.Itoa(i+1)), access: path}
		w.replicas = append(w.replicas, r)
		r.restart()
		w.every(core.ProbeInterval, r.tick)
	}
	w.every(sec, w.reconcile)
}

// start waits, off the record, until the cluster is whole and has been for a while.
func (c *command) start() {
	log := c.log
	if !c.verbose {
		c.log = nil
	}
	c.expectRecovery()
	t := c.nodes[0].settings.Timing
	c.run(t.Grace + t.Term + c.upTo(t.Renewal))
	c.log, c.origin = log, c.now
}

func (c *command) expect() {
	switch oneOf(c, "recovery", "moved", "evicted", "readmitted", "tainted", "running", "stopped", "killed", "restarted", "resumed", "forgiven",
		"no-fence", "no-mass-fence", "no-release", "no-harm", "no-taint", "anything") {
	case "recovery":
		c.expectRecovery()
	case "moved":
		if nodes := c.group(); c.err == nil {
			c.expectMoved(nodes)
		}
	case "evicted":
		c.withPod(c.word(), func(p *pod) {
			if !p.object.terminating {
				c.fail(ErrNoFailover, "the eviction of %s is held back", p.uid)
			}
		})
	case "readmitted":
		c.each(func(n *node) {
			if n.object.marks.Tainted {
				c.fail(ErrNoRecovery, "%s is tainted", n.name)
			}
		})
	case "tainted":
		c.each(func(n *node) {
			if !n.object.marks.Tainted {
				c.fail(ErrEarlyReturn, "%s takes pods again", n.name)
			}
		})
	case "running":
		name := c.word()
		if !slices.ContainsFunc(c.workloads, func(l *workload) bool { return l.name == name && l.pods[0].process == running }) {
			c.fail(ErrMassFence, "the first pod of %s does not run", name)
		}
	case "stopped":
		c.withPod(c.word(), func(p *pod) {
			if p.process == running {
				c.fail(ErrOverlap, "%s runs", p.uid)
			}
		})
	case "killed":
		c.withPod(c.word(), func(p *pod) {
			if p.process != stopped {
				c.fail(ErrStale, "%s has its old process", p.uid)
			}
		})
	case "restarted":
		c.withPod(c.word(), func(p *pod) {
			switch {
			case p != p.workload.pods[0]:
				c.fail(ErrHarm, "%s was deleted", p.workload.pods[0].uid)
			case p.starts < 2:
				c.fail(ErrStale, "%s has its old process", p.uid)
			}
		})
	case "resumed":
		c.each(func(n *node) {
			if n.guard.post.Fenced || n.guard.fired {
				c.fail(ErrNoRecovery, "%s is still fenced", n.name)
			}
		})
	case "forgiven":
		c.each(func(n *node) {
			if lease := n.object.readable(); lease != nil && lease.Fences > 0 {
				c.fail(ErrMassFence, "%s has a hold-down", n.name)
			}
		})
	case "no-harm":
		c.noHarm = true
	case "no-taint":
		c.noTaint = true
	case "no-fence":
		c.noFence = true
	case "no-mass-fence":
		c.noFence, c.noMassFence = false, true
	case "no-release":
		c.noRelease = true
	default:
		c.noFence, c.noMassFence, c.noRelease, c.noHarm, c.noTaint = false, false, false, false, false
	}
}

func (c *command) controller() {
	r := c.replicas[0]
	if oneOf(c, "c1", "c2") == "c2" {
		r = c.replicas[1]
	}
	switch oneOf(c, "stop", "stall", "wake", "restart", "lag", "api") {
	case "stop":
		r.stalled = true
	case "stall":
		r.trap = oneOf(c, stageAny, stagePods, stageLease, stageMarks, stageOutOfService, stageWrite, stageDelete)
	case "wake":
		r.resume()
	case "restart":
		r.restart()
	case "lag":
		r.watch.lag = c.duration()
	case "api":
		*r.access = c.access()
	}
}

// heal ends every fault, and puts back the settings that keep a node disarmed.
func (w *world) heal() {
	w.net = network{spare: w.net.spare}
	w.api.down, w.uninstalled, w.api.webhook = false, false, webhookOff
	for _, l := range w.workloads {
		l.linkEnds = 0
	}
	for _, r := range w.replicas {
		*r.access, r.watch.lag = accessOK, 0
		r.resume()
	}
	for _, n := range w.nodes {
		n.access, n.disk.state, n.watchLag, n.crashing = accessOK, diskOK, 0, false
		n.kubelet.stopped, n.kubelet.unheard, n.kubelet.watch.lag = false, false, 0
		if n.apiserver == apiserverFailing {
			n.apiserver = apiserverOK
		}
		n.noImage, n.suspended, n.requested = false, false, false
		n.tellAgent()
		n.setFault("")
		n.setStuck(false)
		n.setStorageHangs(false)
		if n.shuttingDown {
			n.powerOff()
		}
		n.powerOn()
		n.configure(func(s *core.Settings) { s.DryRun = false })
		if a := n.agent; a != nil && a.hung {
			a.resume()
		}
	}
}

func (n *node) setFault(reason core.Reason) {
	changed := n.fault != reason
	if n.fault = reason; changed && n.agent != nil {
		n.agent.input(n.agent.checkItself)
	}
}

func (n *node) setStuck(stuck bool) {
	if n.on && n.fence.stuck != stuck {
		n.fence.stuck = stuck
		n.fence.report(n)
	}
}

func (n *node) setStorageHangs(hangs bool) {
	if n.on && n.fence.storageHangs != hangs {
		n.fence.storageHangs = hangs
		n.fence.report(n)
	}
}

func (n *node) configure(change func(*core.Settings)) {
	change(&n.settings)
	if a, settings := n.agent, n.settings; a != nil {
		a.input(func() { a.core.SetSettings(settings) })
	}
}
