package sim

import "time"

// chaos piles up any faults. Only overlap and the final recovery are judged.
func (a *author) chaos() {
	t := a.timing
	restore := a.oneIn(10)
	steps := 4 + a.IntN(12)
	backupAt := a.IntN(steps)
	for i := range steps {
		if restore && i == backupAt {
			a.line("backup")
		}
		pick(a, a.cutFault, a.cutFault, a.networkFault, a.apiFault, a.apiFault, a.nodeFault, a.nodeFault, a.replicaFault, a.change, a.operate, a.repair)()
		a.wait(pick(a, 100*ms, t.Suspect, t.Term, 2*t.Term))
	}
	if restore {
		a.outage()
		a.line("restore")
		a.line("run %v", 4*t.Term/3)
		if a.oneIn(2) {
			a.line("controller c2 restart")
		}
		a.line("api up")
	}
	a.wait(3 * t.Term)
	a.line("join all")
}

// siege keeps the API and the replicas working for all but the victim, whose permit
// hangs on one juror or one write, while everything about that permit changes.
func (a *author) siege() {
	t, v := a.timing, a.victim
	if a.oneIn(4) {
		a.line("lag kubelet %v %s", a.upTo(30*sec), v)
		a.line("pod d %s%s", v, pick(a, "", " volume", " share", " opaque"))
	}
	if a.oneIn(3) {
		a.line("controller c1 stop")
		a.line("controller c2 stall %s", pick(a, stageAny, stageLease, stageOutOfService, stageWrite, stageDelete))
	}
	if a.oneIn(3) {
		// It starts out fenced, and may get its peers back without the API.
		a.line("isolate %s", v)
		a.line("run %v", t.Term+a.upTo(t.Term))
	} else if a.oneIn(3) {
		// It is about to tell its jurors that it has stopped, or has just done so.
		a.line("api %s %s", pick(a, accessCut, accessCut, accessLate), v)
		a.line("run %v", t.Grace+t.Suspect+a.upTo(t.Term))
	}
	for range 8 + a.IntN(14) {
		juror := a.anyNode()
		switch a.IntN(18) {
		case 0, 1, 2:
			a.line("api %s %s", pick(a, accessRefuse, accessRefuse, accessCut, accessMute, accessUnacked, accessLate, accessSlow, accessFlaky), v)
		case 3, 4, 5:
			a.line("%s %s %s", pick(a, "cut", "drop"), v, juror)
		case 6:
			a.line("split %s", v)
		case 7, 8:
			a.line("mend %s %s", v, pick(a, juror, "all"))
		case 9:
			a.line("api ok %s", v)
		case 10:
			a.line("delay %s %s %v", pick(a, juror, "all"), v, a.upTo(t.Term))
		case 11, 12:
			a.line("%s %s", pick(a, "crash", "wipe", "disk hang", "disk fail", "api refuse", "api late", "rollout", "delete-lease", "garble-lease"), pick(a, juror, v))
		case 13:
			a.line("%s %s", pick(a, "profile brisk", "profile relaxed", "dry-run on", "dry-run off", "hang", "wake"), v)
		case 15, 16:
			a.line("%s %s", pick(a, "rollout", "force-delete", "signal", "no-image", "disarm", "arm", "request", "withdraw"), v)
		case 14:
			a.reboot(v, t.Term)
		default:
			a.line("mode %s %s", pick(a, "a", "b"), a.mode())
		}
		a.wait(pick(a, 40*ms, 40*ms, t.Suspect, t.Term, 2*t.Term))
	}
}

func (a *author) cutFault() {
	a.line("%s %s", pick(a, "isolate", "isolate", "isolate", "split", "api cut"), a.some())
}

func (a *author) networkFault() {
	switch a.IntN(6) {
	case 0:
		a.line("loss %d%%", pick(a, 5, 20, 50, 80))
	case 1:
		a.line("jitter %v", a.upTo(2*a.timing.Term))
	case 2:
		a.line("delay %s %s %v", a.some(), a.some(), a.upTo(a.timing.Term))
	case 3:
		a.line("cut %s %s", a.victim, a.anyNode())
	default:
		a.line("drop %s %s", a.some(), a.some())
	}
}

func (a *author) apiFault() {
	switch a.IntN(9) {
	case 8:
		a.line("webhook %s", pick(a, webhookDead, webhookSlow, webhookOff))
	case 0:
		a.outage()
		a.wait(2 * a.timing.Term)
		a.line("api up")
	case 1, 2:
		a.line("lag %s %v %s", pick(a, "agent", "kubelet"), a.upTo(30*sec), a.some())
	default:
		a.line("api %s %s", pick(a, accessMute, accessUnacked, accessLate, accessSlow, accessRefuse, accessFlaky), a.some())
	}
}

func (a *author) nodeFault() {
	if a.oneIn(5) {
		a.reboot(a.some(), 2*a.timing.Term)
		return
	}
	a.line("%s %s", pick(a, "crash", "crash", "wipe", "wipe", "hang", "crash-loop", "disk hang", "disk fail", "unkillable", "kubelet stop", "apiserver fail"), a.some())
}

// reboot often has the kubelet start pods without a word to the API, and with no agent beside it.
func (a *author) reboot(nodes string, downtime time.Duration) {
	if a.oneIn(4) {
		a.line("shut-down %s", nodes)
		a.wait(2 * shutdownTime)
	}
	a.line("power-off %s", nodes)
	a.wait(downtime)
	for _, fault := range []string{"kubelet unheard", "no-image"} {
		if a.oneIn(3) {
			a.line("%s %s", fault, nodes)
		}
	}
	a.line("power-on %s", nodes)
}

func (a *author) replicaFault() {
	c := pick(a, "c1", "c2")
	switch a.IntN(6) {
	case 0:
		a.line("controller %s restart", c)
	case 1:
		a.line("controller %s lag %v", c, a.upTo(20*sec))
	case 2:
		a.line("controller %s api %s", c, pick(a, accessCut, accessFlaky, accessSlow))
	default:
		a.line("controller %s stall %s", c, pick(a, stageAny, stagePods, stageLease, stageMarks, stageOutOfService, stageWrite, stageDelete))
	}
}

func (a *author) change() {
	switch a.IntN(10) {
	case 0:
		a.line("profile %s %s", pick(a, "brisk", "coarse", "tight", "relaxed"), a.some())
	case 1:
		a.line("dry-run %s %s", pick(a, "on", "on", "off"), a.some())
	case 2:
		a.line("rollout %s", a.some())
	case 3:
		a.line("%s", pick(a, "uninstall", "uninstall 10s", "clock-step 1h "+a.some(), "evict a", "evict b"))
	case 4:
		n := a.anyNode()
		a.line("leave %s", n)
		if a.oneIn(2) {
			a.wait(20 * time.Second)
			a.line("join %s", n)
		}
	case 5, 6:
		a.line("%s %s", pick(a, "delete-lease", "delete-lease", "garble-lease"), a.some())
	default:
		a.line("mode %s %s", pick(a, "a", "b"), a.mode())
	}
}

// operate does what operators do to picket itself. Their word that a node is off is true when they give it.
func (a *author) operate() {
	switch a.IntN(8) {
	case 0:
		a.line("power-off %s", a.victim)
		a.line("release %s", a.victim)
		a.wait(4 * a.timing.Term)
		a.line("power-on %s", a.victim)
	case 1:
		a.line("link %s %v", pick(a, "a", "b"), ms+a.upTo(2*a.timing.Term))
	case 2:
		a.line("fault %s %s", pick(a, faults...), a.some())
	case 3, 4:
		a.line("%s %s", pick(a, "request", "request", "withdraw"), pick(a, a.victim, a.anyNode()))
	default:
		a.line("%s %s", pick(a, "disarm", "arm", "signal", "force-delete", "no-image"), a.some())
	}
}

func (a *author) repair() {
	switch a.IntN(6) {
	case 0, 1:
		a.line("heal")
	case 2:
		a.line("mend %s all", a.some())
	case 3:
		a.line("controller %s wake", pick(a, "c1", "c2"))
	default:
		a.line("%s %s", pick(a, "api ok", "api ok", "wake"), a.some())
	}
}
