package sim

// oddOneOut stands for the rules of that section, which have no numbers.
const (
	oddOneOut = 0
	lastRule  = 28
)

// mutant breaks one rule of docs/protocol.md, or one part of it.
type mutant struct {
	rule int
	name string
	// story is where that breaks a promise.
	story   string
	breaks  error
	patches []patch
}

// patch replaces text that the file must have exactly once. In the new text, OLD
// stands for the old, and BROKEN is true when the mutant is switched on.
type patch struct{ file, old, new string }

func in(file, old, patched string) patch { return patch{"../core/" + file, old, patched} }

var mutants = []mutant{
	{1, "permit-from-reply", "late-grants", ErrOverlap, []patch{
		in("peers.go", "p.granted = max(p.granted, r.Echo.Sent)", "OLD; if BROKEN { p.granted = now }"),
	}},
	{1, "permit-from-acknowledgement", "late-acknowledgement", ErrOverlap, []patch{
		in("permit.go", "a.extendedAt = max(a.extendedAt, sent)", "OLD; if BROKEN { a.extendedAt = now }"),
	}},
	{2, "heartbeat-with-unsure-revision", "lease-lost", ErrNoFailover, []patch{
		in("permit.go", "beats := make(", "if BROKEN { h.Committed.Revision = a.own.issued }; OLD"),
	}},
	{3, "obey-the-last-write-sent", "disarm-unheard", ErrOverlap, []patch{
		in("permit.go", "a.health.attempt(now)", "OLD; if BROKEN { a.bond = Bond{}.with(record.offer()) }"),
	}},
	{3, "obey-the-last-write-acknowledged", "shorter-term-unacknowledged", ErrOverlap, []patch{
		in("permit.go", "a.bond = a.bond.with(offer)", "if !BROKEN { OLD }"),
	}},
	{4, "vote-early", "isolated", ErrOverlap, []patch{
		in("juror.go", "from := s.quietSince", "OLD; if BROKEN { from = from.Add(-l.Timing.Term / 2) }"),
	}},
	{5, "grant-after-vote", "jurors-take-turns", ErrOverlap, []patch{
		in("juror.go", "committed.Revision <= s.vote.Revision", "!BROKEN && OLD"),
	}},
	{6, "publish-before-storing", "vote-on-a-hung-disk", ErrOverlap, []patch{
		in("juror.go", "s.vote, s.durable = s.lease.Stamp(), false", "s.vote, s.durable = s.lease.Stamp(), BROKEN"),
	}},
	{6, "forget-votes-with-the-disk", "juror-loses-its-disk", ErrOverlap, []patch{
		in("agent.go", "a.wanted = a.offer\n", "if BROKEN { a.juror.id, a.juror.recovering = JurorID(a.self.Node), false }; OLD"),
	}},
	{7, "silence-from-before-the-start", "juror-restarts", ErrOverlap, []patch{
		in("agent.go", "subject := a.juror.open(now, stored.Node, a.settings.Timing.Suspect)", "OLD; if BROKEN { subject.quietSince = -Instant(3600 * MinTerm) }"),
	}},
	{8, "one-vote-too-few", "jurors-take-turns", ErrOverlap, []patch{
		in("controller.go", "tally.votes >= lease.Jury.Votes()", "OLD || BROKEN && tally.votes+1 >= lease.Jury.Votes()"),
	}},
	{9, "no-wait-of-its-own", "living-on-writes", ErrOverlap, []patch{
		in("controller.go", "waited := ", "waited := BROKEN || "),
	}},
	{10, "delete-without-revoking", "stall-before-deleting", ErrOverlap, []patch{
		in("release.go", "plan.amend(revoked, f.releasable(nil))",
			"OLD; if BROKEN { for _, p := range plan.Write.Released { plan.Delete = append(plan.Delete, p.UID) }; plan.Write = nil }"),
	}},
	{11, "fenced-before-verified", "majority-lost", ErrOverlap, []patch{
		in("permit.go", "verified := a.orders.verified()", "OLD || BROKEN"),
	}},
	{11, "grants-while-fenced", "lease-lost-unanswered", ErrNoFailover, []patch{
		in("juror.go", "granted = h.Resume &&", "granted = BROKEN && granted || h.Resume &&"),
	}},
	{11, "release-the-disarmed", "dry-run", ErrOverlap, []patch{
		in("juror.go", "l.State != Armed", "!BROKEN && OLD"),
		in("controller.go", "lease := &s.lease", "OLD; if BROKEN && lease.State == Disarmed { lease.State = Armed }"),
	}},
	{12, "run-released-pods", "kubelet-hears-late", ErrOverlap, []patch{
		in("orders.go", "if !subset(uids, h.banned) {", "if !BROKEN && !subset(uids, h.banned) {"),
		in("resume.go", "func (a *Agent) releasedAreGone() bool {", "OLD; if BROKEN { return true }"),
	}},
	{13, "release-spared-pods", "exempt-no-more", ErrOverlap, []patch{
		in("release.go", "!slices.Contains(f.Lease.Spared, pod.UID)", "(BROKEN || OLD)"),
	}},
	// The core only names the condition. The caller is who applies it.
	{14, "mark-unconditionally", "stalled-controller", ErrOverlap, []patch{
		{"inspection.go", "o.version != s.nodeVersion", "!BROKEN && OLD"},
	}},
	{15, "ignore-the-boot", "reboot-unheard", ErrOverlap, []patch{
		in("release.go", "lease.BootID != f.Node.BootID", "!BROKEN && OLD"),
	}},
	{15, "no-boot-hold", "boot-hold", ErrOverlap, []patch{
		in("boot.go", "rebooted && s.NoPods", "!BROKEN && OLD"),
	}},
	{15, "no-boot-hold-in-a-pod", "reboot-unannounced", ErrOverlap, []patch{
		in("boot.go", `stored.Bond.Armed || stored.Fence != ""`, "!BROKEN && (OLD)"),
	}},
	{15, "no-boot-hold-without-the-state", "state-lost-and-rebooted", ErrOverlap, []patch{
		in("agent.go", "start.Stored == nil && start.holdsBoot()", "OLD && !BROKEN"),
	}},
	{15, "any-grant-ends-the-boot-hold", "vouched-and-rebooted", ErrOverlap, []patch{
		in("boot.go", "a.juriesAreWilling(now)", "(BROKEN || OLD)"),
	}},
	{18, "trust-every-runtime", "outside-cgroup", ErrOverlap, []patch{
		in("pod.go", "p.HasVolume || p.OwnRuntime", "OLD && !BROKEN"),
	}},
	{18, "promise-a-runtime-unseen", "outside-cgroup", ErrOverlap, []patch{
		in("volumes.go", "unproven := ", "unproven := !BROKEN && "),
		in("volumes.go", "!slices.Contains(s.Outside, pod.UID)", "BROKEN || OLD"),
	}},
	{23, "finish-every-eviction", "majority-cut", ErrOverlap, []patch{
		in("eviction.go", "covered = ", "covered = !BROKEN && "),
	}},
	{23, "take-no-lease-for-disarmed", "lease-lost-under-a-held-eviction", ErrOverlap, []patch{
		in("eviction.go", "covered := ", "covered := !BROKEN && "),
	}},
	{23, "finish-no-eviction", "majority-cut", ErrNoFailover, []patch{
		in("eviction.go", "!e.Sole ||", "!BROKEN && OLD"),
	}},
	{24, "disarm-at-a-shutdown", "poweroff", ErrNoFailover, []patch{
		in("shutdown.go", "return a.offer.Armed &&", "return !BROKEN && a.offer.Armed &&"),
	}},
	{24, "fence-before-the-pods-end", "poweroff", ErrMassFence, []patch{
		in("shutdown.go", "if d.drained && !a.owes", "if (d.drained || BROKEN && a.leavesPods()) && !a.owes"),
	}},
	{24, "fence-with-no-write", "all-shut-down-under-a-webhook", ErrMassFence, []patch{
		in("shutdown.go", "return a.onPermit() && a.own.committedAt", "return !BROKEN && a.onPermit() && a.own.committedAt"),
	}},
	{21, "need-a-write-after-a-reboot", "fenced-and-rebooted-under-a-webhook", ErrMassFence, []patch{
		in("boot.go", "a.fence.dormant = start.Stored.Resumable", "OLD && !BROKEN"),
	}},
	{25, "leave-room", "tolerant-pod", ErrNoFailover, []patch{
		in("release.go", "p.fill(f, mayListMore)", "if !BROKEN { OLD }"),
	}},
	// The core only names the deadline and the pods. The caller is who has the kernel keep to them.
	{26, "no-kernel-deadline", "all-stopped", ErrOverlap, []patch{
		{"guard.go", "return n.reliesOnKernel() &&", "return !BROKEN && n.reliesOnKernel() &&"},
	}},
	{27, "stopped-before-verified", "stopped-unverified", ErrOverlap, []patch{
		in("permit.go", "ReasonLeaseLost || !a.orders.verified()", "ReasonLeaseLost || !BROKEN && !a.orders.verified()"),
	}},
	{27, "stopped-while-grants-can-resume", "lapsed-is-not-stopped", ErrOverlap, []patch{
		in("permit.go", "func (a *Agent) hasStopped() bool {", "OLD; if BROKEN { return a.fenced() && a.orders.verified() }"),
	}},
	{28, "short-margin-for-a-disk", "instant-with-a-disk", ErrOverlap, []patch{
		in("margin.go", "a.orders.escapeKernel(promised)", "!BROKEN && OLD"),
	}},
	{28, "short-margin-without-the-kernel", "instant-on-an-old-kernel", ErrOverlap, []patch{
		in("margin.go", "!a.airtight", "!BROKEN && OLD"),
	}},
	{oddOneOut, "blame-any-failing-apiserver", "apiserver-restart", ErrMassFence, []patch{
		in("brokenlink.go", "a.peers.count(a.offer.Jury, lives) > 0", "(BROKEN || OLD)"),
	}},
	{oddOneOut, "proof-from-before-the-link-broke", "one-link-for-all", ErrMassFence, []patch{
		in("oddoneout.go", "KubeletSilence/2+time.Second", "OLD; if BROKEN { q.proofAfter = 0 }"),
	}},
	{13, "spare-before-a-write", "vouched-with-a-bad-volume", ErrOverlap, []patch{
		in("orders.go", "ModeStrict && !h.basis.unheard", "ModeStrict && (BROKEN || !h.basis.unheard)"),
	}},
	{16, "ban-only-who-is-known", "unseen-under-a-lost-lease", ErrOverlap, []patch{
		in("agent.go", "if a.fence.orphaned {", "if !BROKEN && a.fence.orphaned {"),
	}},
	{12, "list-a-ban-before-it-is-stored", "spent-on-a-failing-disk", ErrOverlap, []patch{
		in("permit.go", "return !a.disk.guarantees(func(s *Stored) bool { return slices.Contains(s.Banned, uid) })", "OLD && !BROKEN"),
	}},
	{12, "forget-spent-pods-with-the-disk", "spent-and-the-disk-lost", ErrOverlap, []patch{
		in("permit.go", "a.orders.ban(now, lease.Spent...)", "if !BROKEN { OLD }"),
	}},
	{15, "stand-down-in-the-boot-hold", "agent-deleted-in-the-boot-hold", ErrOverlap, []patch{
		in("lifecycle.go", "!a.orders.boot.on && !mayBeShutdown", "(BROKEN || !a.orders.boot.on) && !mayBeShutdown"),
	}},
	{24, "ask-about-a-shutdown-once", "stand-in-at-a-shutdown", ErrOverlap, []patch{
		in("lifecycle.go", "if podGone && !l.podGone", "OLD && !BROKEN"),
	}},
	{15, "ignore-the-agents-pod", "agent-stands-down", ErrOverlap, []patch{
		in("release.go", "func (f Facts) running(uid PodUID) bool {", "OLD; if BROKEN { return true }"),
	}},
	{15, "lift-a-fence-on-removal", "removed-while-fenced", ErrOverlap, []patch{
		in("lifecycle.go", "func (a *Agent) standDownUnheard() {",
			"OLD; if BROKEN && a.health.refused && a.life.uninstall && a.life.podGone && a.fenced() && a.orders.verified() { a.endFence(a.rhythm.last) }"),
	}},
	{15, "stand-down-on-a-signal", "signal-is-no-removal", ErrOverlap, []patch{
		in("lifecycle.go", "a.stop(false)", "a.stop(BROKEN)"),
	}},
	{15, "stand-down-with-an-anchor", "unit-is-refused", ErrOverlap, []patch{
		in("lifecycle.go", "a.life.podGone && !a.fenced()", "(a.life.podGone || BROKEN && !a.life.inPod && a.life.stopping) && !a.fenced()"),
	}},
	{15, "ignore-the-anchors-end", "systemd-uninstall", ErrNoRecovery, []patch{
		in("lifecycle.go", "a.stop(k.pledged)", "if !BROKEN { OLD }"),
	}},
	{15, "leave-first", "last-to-leave", ErrMassFence, []patch{
		in("juror.go", "cannotWrite := refused", "cannotWrite := !BROKEN && refused"),
	}},
	{11, "arm-without-the-suspensions", "disarm", ErrMassFence, []patch{
		in("lifecycle.go", "case l.suspension == nil:", "case l.suspension == nil && !BROKEN:"),
		in("lifecycle.go", "!a.orders.synced ||", "!BROKEN && OLD"),
		in("lifecycle.go", "&& !l.anchor.optional", "OLD && !BROKEN"),
	}},
	{11, "forget-a-request", "requested", ErrEarlyReturn, []patch{
		in("demands.go", "d.Request != RequestUnknown", "BROKEN || OLD"),
	}},
	{16, "vote-below-what-was-heard", "restore-behind", ErrOverlap, []patch{
		in("record.go", "return s.Lease == other.Lease", "return !BROKEN && s.Lease == other.Lease"),
	}},
	{16, "missing-lease-lifts-the-hold", "deleted-lease", ErrOverlap, []patch{
		in("resume.go", "func (a *Agent) orphan(now Instant) {", "OLD; if BROKEN { return }"),
	}},
	{16, "forget-a-lost-lease-with-the-disk", "lease-and-disk-lost", ErrOverlap, []patch{
		in("permit.go", "lease.Orphaned && a.juror.recovering", "OLD && !BROKEN"),
	}},
	{16, "new-lease-ends-the-boot-hold", "lease-lost-in-the-boot-hold", ErrOverlap, []patch{
		in("permit.go", "|| a.orders.boot.on", "OLD && !BROKEN"),
	}},
	{16, "forget-who-left-in-the-boot-hold", "released-in-the-boot-hold", ErrOverlap, []patch{
		in("agent.go", "held := a.orders.boot.on", "held := !BROKEN && a.orders.boot.on"),
	}},
	{16, "forget-who-left-during-a-fence", "released-under-a-lost-lease", ErrOverlap, []patch{
		in("agent.go", "a.fenced() && a.orders.order.action(pod.UID) != Run", "!BROKEN && OLD"),
	}},
	{17, "no-grace-from-a-new-replica", "etcd-restore", ErrMassFence, []patch{
		in("controller.go", "c.nodes[lease.Node] = s", "OLD; if BROKEN { s.waitFrom = -Instant(3600 * MinTerm) }"),
	}},
	{17, "no-grace-after-an-outage", "blackout", ErrMassFence, []patch{
		in("controller.go", "func (c *Controller) Contact(now Instant) {", "OLD; if BROKEN { c.contactAt = now }"),
		in("juror.go", "if restoredAt != 0 {", "if !BROKEN && restoredAt != 0 {"),
	}},
	{18, "release-what-is-not-listed", "unknown-volume", ErrOverlap, []patch{
		in("release.go", "return !pod.needsPromise() ||", "return BROKEN || !pod.needsPromise() ||"),
	}},
	{18, "list-what-cannot-be-fenced", "one-bad-volume", ErrOverlap, []patch{
		in("volumes.go", `if reason != "" &&`, `if !BROKEN && reason != "" &&`),
	}},
	{18, "forget-a-promise", "promise-outlives-its-grounds", ErrOverlap, []patch{
		in("orders.go", "promised := slices.Contains(h.promised, pod.UID)", "promised := !BROKEN && slices.Contains(h.promised, pod.UID)"),
	}},
	{18, "force-what-has-started-since", "listed-and-then-started", ErrOverlap, []patch{
		in("release.go", "return unfenceable && !lease.vouched()", "OLD && !BROKEN"),
	}},
	{15, "stay-stood-down", "refusals-end-as-the-anchor-goes", ErrNoRecovery, []patch{
		in("permit.go", "a.life.abandoned = false, false", "OLD || BROKEN && a.life.abandoned"),
	}},
	{19, "no-seal", "late-writes", ErrOverlap, []patch{
		in("orders.go", "order.Sealed = append(order.Sealed, pod.UID)", "if !BROKEN { OLD }"),
	}},
	{19, "forget-who-had-started", "sealed-and-back", ErrMassFence, []patch{
		in("volumes.go", "s.Started = union(s.Started, h.survey.Started)", "if !BROKEN { OLD }"),
	}},
	{19, "seal-what-no-seal-reaches", "paused-on-a-disk", ErrOverlap, []patch{
		in("volumes.go", "(v.Direct || stallsAnother)", "(v.Direct && !BROKEN || stallsAnother)"),
	}},
	{20, "trust-at-once", "not-powered-off", ErrOverlap, []patch{
		in("poweroff.go", "case began < c.End:", "case began < c.End && !BROKEN:"),
	}},
	{20, "ignore-the-jurors", "not-powered-off", ErrOverlap, []patch{
		in("poweroff.go", "heard.Kind != 0", "!BROKEN && OLD"),
	}},
	{21, "resume-only-by-a-write", "blackout-webhook", ErrMassFence, []patch{
		in("permit.go", "a.fenced() && a.own.resumable &&", "!BROKEN && OLD"),
	}},
	{21, "vote-while-writes-fail", "blackout-webhook", ErrMassFence, []patch{
		in("juror.go", "case a.health.writable() &&", "case (BROKEN || a.health.writable()) &&"),
		in("pacing.go", "!busy && a.health.writable()", "!busy && (BROKEN || a.health.writable())"),
	}},
	{21, "resume-whatever-became-of-the-lease", "resume-after-a-lost-lease", ErrOverlap, []patch{
		in("juror.go", "followed := ", "followed := BROKEN || "),
	}},
	{21, "say-fenced-before-storing", "resume-after-fenced", ErrOverlap, []patch{
		in("permit.go", "needsWrite := ", "needsWrite := BROKEN || "),
	}},
	{21, "ask-without-hearing", "one-way", ErrNoFailover, []patch{
		in("resume.go", "return !slices.ContainsFunc(a.bond.Juries", "return BROKEN || !slices.ContainsFunc(a.bond.Juries"),
	}},
	{22, "thaw-after-a-revocation", "local-volume", ErrStale, []patch{
		in("resume.go", "if a.own.lease.State == Revoked || f.orphaned || toldSo {", "if !BROKEN && (a.own.lease.State == Revoked || f.orphaned || toldSo) {"),
	}},
	{22, "thaw-after-a-long-absence", "pause", ErrStale, []patch{
		in("resume.go", "if v.missed >= jury.Votes() {", "if !BROKEN && v.missed >= jury.Votes() {"),
	}},
	{22, "ignore-the-jurors-word", "told-of-the-revocation", ErrStale, []patch{
		in("peers.go", "0, 0, r.Revoked", "OLD && !BROKEN"),
	}},
	{22, "pause-for-ever", "switch-reboot", ErrStale, []patch{
		in("orders.go", "limit > 0 && paused >= limit", "!BROKEN && OLD"),
	}},
	{22, "restart-after-shared-trouble", "switch-reboot", ErrHarm, []patch{
		in("resume.go", "steadyThroughout := ", "steadyThroughout := BROKEN || "),
		in("oddoneout.go", "return ageOf(now, Instant(a.health.steady))", "if BROKEN { return 1 }; OLD"),
	}},
	{22, "release-what-cannot-move", "local-volume", ErrHarm, []patch{
		in("release.go", "pod.movable() && !f.tied(pod)", "pod.movable() && (BROKEN || !f.tied(pod))"),
		in("volumes.go", "p.movable() && !p.Tied", "p.movable() && (BROKEN || !p.Tied)"),
	}},
	{17, "report-after-a-blackout", "slow-to-hear-again", ErrMassFence, []patch{
		in("oddoneout.go", "s.last.Fence.lapsed() &&", "!BROKEN && OLD"),
	}},
	{17, "hold-down-after-a-blackout", "switch-reboot", ErrMassFence, []patch{
		in("resume.go", "a.fence.reason.lapsed() && a.fence.alone", "a.fence.reason.lapsed() && (BROKEN || a.fence.alone)"),
	}},
	{17, "slow-write-is-an-outage", "slow-webhook", ErrNoFailover, []patch{
		in("agent.go", "a.health.writesHeldUp = true", "a.health.writesHeldUp = !BROKEN"),
	}},
	{oddOneOut, "impatient-with-the-kubelet", "kubelet-connection", ErrMassFence, []patch{
		in("oddoneout.go", "q.wait, q.lastSeen = KubeletWait, a.health.kubelet.lastSeen", "OLD; if BROKEN { q.wait = KubeletSilence }"),
	}},
	{oddOneOut, "wait-from-before-arming", "arm-after-kubelet", ErrMassFence, []patch{
		in("permit.go", "a.health.restartWaits(now)", "if !BROKEN { OLD }"),
	}},
	{oddOneOut, "hold-down-most-nodes", "hold-downs", ErrNoRecovery, []patch{
		in("controller.go", "(surplus ||", "(surplus && !BROKEN ||"),
	}},
	{oddOneOut, "hold-down-without-room", "room-needed", ErrNoRecovery, []patch{
		in("release.go", "k.HeldDown && f.RoomNeeded", "OLD && !BROKEN"),
	}},
	{oddOneOut, "never-odd", "lease-lost", ErrNoFailover, []patch{
		in("oddoneout.go", "if since == 0 || !canJudge {", "if BROKEN || since == 0 || !canJudge {"),
	}},
	{oddOneOut, "ask-no-juror", "api-outage", ErrMassFence, []patch{
		in("oddoneout.go", "return p.wellRuns[kind].covers(q)", "OLD || BROKEN && now.Since(q.since) >= q.wait"),
	}},
	{oddOneOut, "silence-is-evidence", "jurors-slow-to-notice", ErrMassFence, []patch{
		in("oddoneout.go", "return bothLasted && proven", "if BROKEN { return bothLasted }; OLD"),
	}},
	{oddOneOut, "proof-from-before-the-last-failure", "api-flaps", ErrMassFence, []patch{
		in("oddoneout.go", "!q.sampled ||", "BROKEN || OLD"),
	}},
	{oddOneOut, "wait-does-not-restart", "last-out-of-an-outage", ErrMassFence, []patch{
		in("oddoneout.go", "start := max(q.since, a.from)", "OLD; if BROKEN { start = q.since }"),
	}},
	{oddOneOut, "believe-an-old-lease", "old-lease-is-no-news", ErrMassFence, []patch{
		in("peers.go", "p.lastSeen = sent", "if BROKEN { p.lastSeen = sent; p.wrote(now, lease, lease.Timing) }; OLD"),
	}},
	{oddOneOut, "refusal-is-no-answer", "refused-alone", ErrMassFence, []patch{
		in("permit.go", "if outcome == Refused {", "if outcome == Refused && !BROKEN {"),
	}},
	{oddOneOut, "stay-armed-without-gossip", "gossip-blocked", ErrMassFence, []patch{
		in("oddoneout.go", "alike >= jury.Grants()", "!BROKEN && OLD"),
	}},
}
