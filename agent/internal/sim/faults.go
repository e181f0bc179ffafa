package sim

import (
	"slices"

	"github.com/picket-dev/picket/agent/internal/core"
)

func (c *command) access() access {
	return oneOf(c, accessOK, accessCut, accessMute, accessUnacked, accessLate, accessSlow, accessRefuse, accessFlaky)
}

func links(from, to []*node, do func(i, j int)) {
	for _, a := range from {
		for _, b := range to {
			do(a.index, b.index)
		}
	}
}

func (net *network) setCut(a, b []*node, cut bool) {
	links(a, b, func(i, j int) {
		net.cut.set(i, j, cut)
		net.cut.set(j, i, cut)
	})
}

func (w *world) split(group []*node) {
	w.net.setCut(group, slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return slices.Contains(group, n) }), true)
}

func (w *world) isolate(group []*node) {
	w.split(group)
	for _, n := range group {
		n.access = accessCut
	}
}

func (c *command) breakNetwork(verb string) bool {
	net := &c.net
	switch verb {
	case "isolate", "split":
		if group := c.group(); verb == "isolate" {
			c.isolate(group)
		} else {
			c.split(group)
		}
	case "cut":
		net.setCut(c.group(), c.group(), true)
	case "mend":
		net.setCut(c.group(), c.group(), false)
	case "drop":
		links(c.group(), c.group(), func(i, j int) { net.cut.set(i, j, true) })
	case "delay":
		from, to, d := c.group(), c.group(), c.duration()
		links(from, to, func(i, j int) { net.delay.set(i, j, d) })
	case "loss":
		net.loss = c.number(100)
	case "jitter":
		net.jitter = c.duration()
	case "webhook":
		c.api.webhook = oneOf(c, webhookOff, webhookDead, webhookSlow)
	case "api":
		switch {
		case c.flag("down"):
			c.api.down, c.api.silent = true, c.flag("silently")
		case c.flag("up"):
			c.api.down = false
		default:
			path := c.access()
			c.each(func(n *node) { n.access = path })
		}
	default:
		return false
	}
	return true
}

func (c *command) breakNode(verb string) bool {
	switch verb {
	case "crash":
		c.eachAgent((*agent).crash)
	case "wipe":
		c.each(func(n *node) {
			if n.agent != nil {
				n.agent.crash()
			}
			n.disk.stored = nil
		})
	case "crash-loop":
		c.eachAgent(func(a *agent) {
			a.node.crashing = true
			a.crash()
		})
	case "hang":
		c.eachAgent(func(a *agent) { a.hung = true })
	case "stop":
		c.eachAgent(func(a *agent) { a.hung, a.node.guard.stopped, a.node.guard.wasStopped = true, true, true })
	case "wake":
		c.eachAgent((*agent).resume)
	case "disk":
		state := oneOf(c, diskOK, diskHang, diskFail)
		c.each(func(n *node) { n.disk.state = state })
	case "unkillable":
		c.each(func(n *node) { n.setStuck(true) })
	case "storage":
		hangs := oneOf(c, "hang", "ok") == "hang"
		c.each(func(n *node) { n.setStorageHangs(hangs) })
	case "systemd":
		c.each(func(n *node) {
			if c.now > 0 {
				c.reject(verb)
			}
			n.systemd = true
			n.startAgent(nil, false)
		})
	case "signal":
		c.eachAgent(func(a *agent) {
			if !a.standIn {
				a.terminate(gracePeriod)
			}
		})
	case "fault":
		reason := oneOf(c, faults...)
		c.each(func(n *node) { n.setFault(reason) })
	case "no-image":
		c.each(func(n *node) { n.noImage = true })
	case "power-off":
		c.each((*node).powerOff)
	case "shut-down":
		c.each((*node).shutDown)
	case "no-boot-hold":
		c.each(func(n *node) { n.noBootHold = true })
	case "no-deadline":
		c.each(func(n *node) {
			// It comes before any agent has started.
			if n.noDeadline = true; c.now > 0 || n.agent != nil {
				c.reject(verb)
			}
		})
	case "apiserver":
		state := oneOf(c, apiserverOK, apiserverFailing)
		c.each(func(n *node) { n.apiserver = state })
	case "power-on":
		c.each((*node).powerOn)
	case "kubelet":
		how := oneOf(c, "stop", "start", "unheard")
		c.each(func(n *node) { n.kubelet.stopped, n.kubelet.unheard = how == "stop", how == "unheard" })
	case "lag":
		who, d := oneOf(c, "agent", "kubelet", "fence"), c.duration()
		c.each(func(n *node) {
			switch who {
			case "agent":
				n.watchLag = d
			case "kubelet":
				n.kubelet.watch.lag = d
			default:
				n.fenceLag = d
			}
		})
	case "clock-step":
		d := c.duration()
		c.each(func(n *node) { n.wall += d })
	default:
		return false
	}
	return true
}

// ask changes what the API says that operators want of some nodes.
func (c *command) ask(change func(*node)) {
	c.each(func(n *node) {
		if !c.api.down {
			change(n)
			n.tellAgent()
		}
	})
}

// restore includes the one step that picket adds to the procedure, unless the line says "carelessly".
func (c *command) restore(verb string) {
	careless := c.flag("carelessly")
	if c.api.backup == nil || !c.api.down {
		c.reject(verb)
		return
	}
	c.api.backup()
	for _, n := range c.nodes {
		if !careless {
			n.object.lease = nil
		}
	}
	// A disarmed node has no hold against a replica that is still carrying out its release.
	if !careless && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.vouchedAt != 0 && !n.holdsAtBoot() }) {
		for _, r := range c.replicas {
			r.restart()
		}
	}
}

// administer does what operators do. What needs the API does nothing while that is down.
func (c *command) administer(verb string) bool {
	switch verb {
	case "profile":
		t := c.timing()
		c.each(func(n *node) { n.configure(func(s *core.Settings) { s.Timing = t }) })
	case "dry-run":
		on := oneOf(c, "on", "off") == "on"
		c.each(func(n *node) { n.configure(func(s *core.Settings) { s.DryRun = on }) })
	case "rollout":
		c.each(func(n *node) {
			if p := n.agentPod(); p != nil && !c.api.down {
				p.evict()
			}
		})
	case "uninstall":
		c.uninstalled, c.rightsUntil = true, c.now
		if len(c.words) > 0 {
			c.rightsUntil += c.duration()
		}
		c.reconcile()
	case "force-delete":
		c.each(func(n *node) {
			if p := n.agentPod(); p != nil && !c.api.down {
				p.remove()
			}
		})
	case "disarm", "arm":
		c.ask(func(n *node) { n.suspended = verb == "disarm" })
	case "request", "withdraw":
		c.ask(func(n *node) { n.requested = verb == "request" })
	case "release":
		c.each(c.releasePoweredOff)
	case "link":
		name, term := c.word(), c.duration()
		c.withPod(name, func(p *pod) {
			c.linked, p.workload.linkEnds = true, c.now+term
			p.node.tellAgent()
		})
	case "leave":
		c.each((*node).leave)
	case "join":
		c.each(func(n *node) {
			if !n.member {
				n.join()
				c.reconcile()
			}
		})
	case "delete-lease":
		c.each(func(n *node) {
			if !c.api.down {
				n.object.lease = nil
				c.changed(n)
			}
		})
	case "garble-lease":
		c.each(func(n *node) {
			if o := &n.object; o.lease != nil && !c.api.down {
				lease := *o.lease
				lease.Version = c.unique("")
				o.lease, o.garbled = &lease, true
				c.changed(n)
			}
		})
	case "backup":
		c.takeBackup()
	case "restore":
		c.restore(verb)
	case "taint-manager":
		c.each(c.evictFrom)
	case "mode":
		name, mode := c.word(), c.mode()
		c.withPod(name, func(p *pod) {
			p.everExempt = p.everExempt || p.object.mode == core.ModeExempt || mode == core.ModeExempt
			p.object.mode = mode
			p.node.podsChanged()
		})
	case "evict":
		c.withPod(c.word(), (*pod).evict)
	default:
		return false
	}
	return true
}
