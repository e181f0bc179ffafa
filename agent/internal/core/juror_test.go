package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// stamp is the revision at which the Lease of the node "x" stands still.
var stamp = core.Stamp{Lease: "x", Revision: 7}

// serving returns a juror of "x" that has just granted it.
func serving(t *testing.T) *node {
	t.Helper()
	n := armed(t)
	n.others["x"] = core.Lease{UID: stamp.Lease, Version: "1", Record: core.Record{
		State: core.Armed, Revision: stamp.Revision, Timing: timing, Jury: core.Jury{{Node: "me", ID: n.lease.Juror}},
	}}
	equal(t, "first grant", n.grants(stamp.Revision), true)
	return n
}

func (n *node) heartbeatOfX(revision core.Revision) core.Heartbeat {
	return core.Heartbeat{
		Node: "x", Echo: core.Echo{Epoch: 1, Sent: n.now}, Committed: core.Stamp{Lease: stamp.Lease, Revision: revision},
		Named: true, Armed: true, Suspect: suspect,
	}
}

func (n *node) grants(revision core.Revision) bool {
	return n.Heartbeat(n.now, n.heartbeatOfX(revision)).Granted
}

// voted reports whether the node's Lease shows its vote on "x".
func (n *node) voted() bool { return len(n.lease.Reports) > 0 && n.lease.Reports[0].Vote == stamp }

func TestRule4VoteTakesAnUnbrokenSilence(t *testing.T) {
	n := serving(t)
	n.run(wait - tick)
	equal(t, "grant at the last moment", n.grants(stamp.Revision), true)
	equal(t, "silence before the vote", n.until("the vote", n.voted), wait)
}

func TestRule4JurorWaitsByTheSubjectsTiming(t *testing.T) {
	n := serving(t)
	x := n.others["x"]
	x.Timing.Term = 30 * time.Second
	n.others["x"] = x
	equal(t, "silence before the vote", n.until("the vote", n.voted), x.Timing.Term+margin)
}

func TestRule5VoteIsFinalUntilTheNodeWrites(t *testing.T) {
	n := serving(t)
	n.until("the vote", n.voted)
	n.run(time.Minute)
	equal(t, "grant of that revision", n.grants(stamp.Revision), false)
	equal(t, "grant of an older one", n.grants(stamp.Revision-1), false)
	n.restart()
	equal(t, "grant after a restart", n.grants(stamp.Revision), false)
	equal(t, "grant of a newer one", n.grants(stamp.Revision+1), true)
}

func TestRule6VoteIsStoredBeforeItIsPublished(t *testing.T) {
	n := serving(t)
	n.diskHung = true
	n.run(wait + 2*renewal)
	equal(t, "cast", n.told(core.EventVoted), true)
	equal(t, "published with the disk hung", n.voted(), false)
	n.diskHung = false
	n.until("the vote", n.voted)
}

func TestRule6JurorWithoutItsStoreFirstAdoptsItsVotes(t *testing.T) {
	n := serving(t)
	n.until("the vote", n.voted)
	id := n.lease.Juror
	n.disk, n.api = nil, apiDown
	n.restart()
	n.run(time.Second)
	equal(t, "any grant before it has read its Lease", n.grants(stamp.Revision+1), false)

	n.api = apiUp
	n.run(2 * suspect)
	equal(t, "identity", n.lease.Juror, id)
	equal(t, "grant of the revision voted on", n.grants(stamp.Revision), false)
	equal(t, "grant of a newer one", n.grants(stamp.Revision+1), true)
}

func TestRule7RestartedJurorCountsTheSilenceAnew(t *testing.T) {
	n := serving(t)
	n.run(wait - tick)
	n.restart()
	equal(t, "silence before the vote", n.until("the vote", n.voted), wait)
}

func TestRule7NewlyNamedJurorCountsTheSilenceAnew(t *testing.T) {
	n := serving(t)
	named := n.others["x"]
	unnamed := named
	unnamed.Jury, unnamed.Revision = nil, stamp.Revision-1
	n.others["x"] = unnamed
	n.run(2 * wait)
	n.others["x"] = named
	h := n.heartbeatOfX(stamp.Revision)
	h.Fence = core.ReasonIsolated // so that no grant restarts the count
	n.Heartbeat(n.now, h)
	equal(t, "silence before the vote", n.until("the vote", n.voted), wait)
}

func TestRule16NoVoteBelowARevisionThatWasHeard(t *testing.T) {
	n := serving(t)
	n.grants(stamp.Revision + 1)
	n.run(time.Minute)
	equal(t, "voted", n.told(core.EventVoted), false)
}

func TestRule16JurorWhoseVotesAreLostForGoodIsAnother(t *testing.T) {
	n := serving(t)
	id := n.lease.Juror
	n.disk, n.lease, n.out = nil, core.Lease{}, core.Output{}
	n.restart()
	n.run(time.Second)
	if reply := n.Heartbeat(n.now, n.heartbeatOfX(stamp.Revision)); reply.Juror == id || reply.Juror == "" {
		t.Errorf("it answers as %q, want a new identity", reply.Juror)
	}
	n.run(time.Minute)
	equal(t, "voted from the old seat", n.told(core.EventVoted), false)
}

func TestRule17JurorAddsGraceAfterAnOutage(t *testing.T) {
	n := serving(t)
	n.api = apiDown
	n.set(peer{trouble: core.TroubleAPI})
	n.run(time.Minute)
	n.heal()
	between(t, "time to the vote", n.until("the vote", n.voted), grace+wait, grace+wait+suspect)
}

func TestDisarmedAndFencedAgentsStillGrant(t *testing.T) {
	n := serving(t)
	n.SetFault(n.now, core.ReasonBadConfig, "it is bad")
	n.run(time.Second)
	n.want(core.Disarmed, core.ReasonBadConfig)
	equal(t, "grant while disarmed", n.grants(stamp.Revision), true)

	n = serving(t)
	n.isolate()
	n.until("the fence", n.fenced)
	equal(t, "grant while fenced", n.grants(stamp.Revision), true)
}

func TestStoppingJurorStaysForANodeThatCannotWrite(t *testing.T) {
	n := serving(t)
	n.Signal(n.now)
	n.run(time.Second)
	equal(t, "done while its subject is well", n.exits(), true)
	h := n.heartbeatOfX(stamp.Revision)
	h.Trouble = core.TroubleRefused
	n.Heartbeat(n.now, h)
	equal(t, "done while its subject is refused", n.exits(), false)
}
