package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// grant delivers grants from the given jurors in answer to the heartbeat.
func (n *node) grant(h core.Heartbeat, jurors ...core.NodeName) {
	for _, juror := range jurors {
		n.Reply(n.now, n.reply(juror, h))
	}
}

func TestRule1GrantCountsFromItsHeartbeat(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.run(beat)
	asked := n.sent
	n.run(2 * time.Second)
	n.grant(asked, "j1", "j2")
	equal(t, "permit", n.permit(), term-2*time.Second)
}

func TestRule1WriteCountsFromWhenItWasSent(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.api, n.writes = apiSlow, nil
	n.until("a write", func() bool { return len(n.writes) > 0 })
	n.run(time.Second)
	n.acknowledge()
	equal(t, "permit", n.permit(), term-time.Second)
}

func TestRule2HeartbeatCarriesOnlyAnAcknowledgedRevision(t *testing.T) {
	n := armed(t)
	known := n.lease.Stamp()
	n.api = apiSlow
	n.until("a renewal", func() bool { return n.lease.Stamp() != known })
	n.run(beat)
	equal(t, "before the answer", n.sent.Committed, known)
	n.api = apiUp
	n.acknowledge()
	n.run(beat)
	equal(t, "after the answer", n.sent.Committed, n.lease.Stamp())
}

func TestRule3UnacknowledgedDisarmingLeavesTheNodeArmed(t *testing.T) {
	n := armed(t)
	n.api = apiLosesAcks
	n.Signal(n.now)
	n.run(3 * time.Second)
	equal(t, "the Lease, which the node has read back", n.lease.State, core.Disarmed)
	n.want(core.Armed, "")
	equal(t, "done", n.exits(), false)

	n.api = apiUp
	n.until("the agent is done", n.exits)
	equal(t, "guard", n.out.Guard, core.Guard{})
}

func TestRule3UnacknowledgedShorterTermBindsAcrossARestart(t *testing.T) {
	n := armed(t)
	short := timing
	short.Term = 3 * time.Second
	n.api = apiLosesAcks
	n.SetSettings(core.Settings{Timing: short})
	n.until("the write", func() bool { return n.lease.Timing == short })
	between(t, "permit", n.permit(), tick, short.Term)

	n.api = apiDown
	n.restart() // with the longer term in its settings
	n.run(time.Second)
	between(t, "permit after a restart", n.permit(), tick, short.Term)
}

func TestRule3UnacknowledgedJuryChangeNeedsBothJuries(t *testing.T) {
	// The old jury is j1 to j4, and needs two grants. The new one needs three.
	for name, deaf := range map[string][]core.NodeName{
		"only the old jury grants": {"j3", "j4", "j5", "j6"},
		"only the new jury grants": {"j2", "j3", "j4"},
	} {
		t.Run(name, func(t *testing.T) {
			n := armed(t)
			n.api = apiLosesAcks
			n.meet("j1", "j2", "j3", "j4", "j5", "j6")
			n.until("the write", func() bool { return len(n.lease.Jury) == 6 })
			n.api = apiDown
			n.survives(term)
			n.set(peer{deaf: true}, deaf...)
			n.run(term)
			n.want(core.Fenced, core.ReasonIsolated)
		})
	}
}

func TestRepliesThatExtendNothing(t *testing.T) {
	for name, spoil := range map[string]func(r *core.Reply, old core.Echo){
		"repeated by one juror": func(r *core.Reply, _ core.Echo) { r.Node, r.Juror = "j1", "j1" },
		"replayed":              func(r *core.Reply, old core.Echo) { r.Echo = old },
		"of another epoch":      func(r *core.Reply, _ core.Echo) { r.Echo.Epoch++ },
		"to a future heartbeat": func(r *core.Reply, _ core.Echo) { r.Echo.Sent++ },
		"without a grant":       func(r *core.Reply, _ core.Echo) { r.Granted = false },
		"from outside the jury": func(r *core.Reply, _ core.Echo) { r.Node += "0" },
		"from another store":    func(r *core.Reply, _ core.Echo) { r.Juror = "new" },
		"from a lost store":     func(r *core.Reply, _ core.Echo) { r.Juror = "" },
	} {
		t.Run(name, func(t *testing.T) {
			n := armed(t)
			old := n.sent.Echo
			n.isolate()
			n.run(time.Second)
			for _, juror := range []core.NodeName{"j1", "j2"} {
				r := n.reply(juror, n.sent)
				spoil(&r, old)
				n.Reply(n.now, r)
			}
			equal(t, "permit", n.permit(), term-time.Second)
			n.grant(n.sent, "j3", "j4")
			equal(t, "permit after sound replies", n.permit(), term)
		})
	}
}

func TestGrantAfterThePermitsEndIsTooLate(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.run(term - tick)
	n.now = n.now.Add(tick) // The agent wakes to the replies, not to its timer.
	n.grant(n.sent, "j1", "j2", "j3", "j4")
	n.want(core.Fenced, core.ReasonIsolated)
}

func TestReadsExtendNothing(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.api = apiReadOnly
	for range term / tick {
		n.Doubt()
		n.run(tick)
	}
	n.want(core.Fenced, core.ReasonIsolated)
}

func TestNodeLivesOnWritesAlone(t *testing.T) {
	n := armed(t)
	n.set(peer{withholds: true})
	n.survives(time.Minute)
	n.want(core.Armed, "")
}

func TestHealthyNodeWritesOncePerRenewal(t *testing.T) {
	n := armed(t)
	n.writes = nil
	n.run(6 * renewal)
	equal(t, "writes", len(n.writes), 6)
}

func TestRestartInheritsThePermitAndAddsNothing(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.run(2 * time.Second)
	n.restart()
	equal(t, "time to the fence", n.until("the fence", n.fenced), term-2*time.Second)
}
