package sim

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// carryOut starts what a Step asked for.
func (a *agent) carryOut(out *core.Output) {
	for _, e := range out.Events {
		a.w.tell(a.node, e)
	}
	for i := range out.Heartbeats {
		a.w.sendHeartbeat(a.node, &out.Heartbeats[i])
	}
	if out.Write != nil {
		a.write(*out.Write, out.WriteTimeout)
	}
	for _, name := range out.Reads {
		a.read(a.w.node(name))
	}
	if out.ReadKubelet {
		var version string
		a.request(func() core.Outcome {
			version = a.node.object.renewed
			return core.OK
		}, func(outcome core.Outcome) { a.core.ReadKubelet(a.now(), outcome, version) })
	}
	if out.ReadLocalAPI {
		outcome := map[apiserver]core.Outcome{"": core.Missing, apiserverOK: core.OK, apiserverFailing: core.Failed}[a.node.apiserver]
		a.w.after(a.w.upTo(2*sec), func() { a.input(func() { a.core.ReadLocalAPI(outcome) }) })
	}
	if out.ReadInstall {
		a.readInstall()
	}
	if out.ReadMachine {
		a.w.after(a.w.upTo(100*ms), func() { a.input(func() { a.core.ReadMachine(a.node.shuttingDown) }) })
	}
	if out.Drain != nil {
		a.drain(out.Drain)
	}
	if out.Save != nil {
		a.save(*out.Save)
	}
}

// The real client pings after a second of quiet, and reports a ping that has had no answer for pingPatience.
const pingAfter, pingPatience = sec, 1500 * ms

// ping tells the core of an API that is silent. One that is down may still answer pings, as without its etcd.
func (a *agent) ping() {
	n := a.node
	silent := n.access == accessCut || n.access == accessMute || a.w.api.down && a.w.api.silent
	if !silent {
		n.heardAPIAt = a.w.now
	} else if silence := a.w.now - n.heardAPIAt - pingAfter; silence >= pingPatience {
		a.core.APISilent(a.now(), silence)
	}
}

// admitted reports whether the agent's token is good. In a pod it is bound to that pod.
func (a *agent) admitted() bool {
	hasRights := !a.w.uninstalled || a.w.now < a.w.rightsUntil
	return hasRights && (a.pod == nil || a.pod.object.exists)
}

// readInstall asks for the DaemonSet. A refusal may have any cause, whatever its status code.
func (a *agent) readInstall() {
	var found core.Install
	a.request(func() core.Outcome {
		found.Deleted = a.w.uninstalled
		return core.OK
	}, func(outcome core.Outcome) {
		if outcome != core.OK {
			refused, forbidden := outcome == core.Refused, a.pod.object.exists && a.w.chance(50)
			found = core.Install{Forbidden: refused && forbidden, Unauthorized: refused && !forbidden}
		}
		a.core.ReadInstall(found)
	})
}

func (a *agent) request(serve func() core.Outcome, answer func(core.Outcome)) {
	a.call(a.w.request, a.node.settings.Timing.Grace, serve, answer)
}

// requester is [world.request] or [world.requestWrite].
type requester func(path *access, timeout time.Duration, serve func() core.Outcome, answer func(core.Outcome))

func (a *agent) call(request requester, timeout time.Duration, serve func() core.Outcome, answer func(core.Outcome)) {
	request(&a.node.access, timeout, func() core.Outcome {
		a.w.load.agents.add(a.w.now, 1)
		if !a.admitted() {
			return core.Refused
		}
		return serve()
	}, func(outcome core.Outcome) { a.input(func() { answer(outcome) }) })
}

func (a *agent) write(lease core.Lease, timeout time.Duration) {
	n := a.node
	var stored *core.Lease
	a.call(a.w.requestWrite, timeout, func() core.Outcome {
		outcome := a.w.writeLease(n, lease)
		if outcome == core.OK {
			stored = n.object.lease
			if n.access == accessUnacked {
				return core.Failed
			}
		}
		return outcome
	}, func(outcome core.Outcome) {
		if outcome == core.OK {
			a.core.Wrote(a.now(), outcome, stored.UID, stored.Version)
			return
		}
		a.w.detail(n.name, "write of revision %d: %s", lease.Revision, outcomes[outcome])
		a.core.Wrote(a.now(), outcome, "", "")
	})
}

func (a *agent) read(of *node) {
	var lease core.Lease
	a.request(func() core.Outcome { return of.readLease(&lease) }, func(outcome core.Outcome) {
		if outcome != core.OK && outcome != core.Unreadable {
			lease = core.Lease{}
		}
		if of == a.node {
			a.w.detail(of.name, "reads its Lease at revision %d: %s", lease.Revision, outcomes[outcome])
		}
		a.core.Read(a.now(), of.name, outcome, lease)
	})
}

// follow is the agent's watch of its Node, its pods, its own Lease and what operators ask.
func (a *agent) follow() {
	n := a.node
	connected := func() bool { return !a.dead && a.w.reaches(n.access) && n.access != accessRefuse && a.admitted() }
	if !a.watch.due() || !connected() {
		return
	}
	var pods []core.Pod
	var own core.OwnPods
	for _, p := range n.bound() {
		pods = append(pods, p.facts())
		if p == a.pod {
			own.Listed, own.Terminating = true, p.object.terminating
		} else if n.systemd && p.workload == nil && !p.object.terminating {
			own.Anchors = append(own.Anchors, p.uid)
		}
	}
	suspension, request := core.Suspension{InForce: n.suspended}, core.RequestWithdrawn
	if n.requested {
		request = core.RequestOrdered
	}
	revoked := n.object.readable() != nil && n.object.lease.State == core.Revoked
	a.watch.lag = n.watchLag
	a.w.carry(&a.watch, func() bool {
		if !connected() {
			return false
		}
		a.input(func() {
			a.core.SetPods(a.now(), pods)
			a.core.SetOwnPods(own)
			a.core.ExpectAnchor(n.systemd)
			a.core.SetSuspension(suspension)
			a.ordered = request
			if revoked {
				a.core.Doubt()
			}
		})
		return true
	}, a.follow)
}
