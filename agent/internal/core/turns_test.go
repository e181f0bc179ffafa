package core_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

func namesOf(prefix string, count int) (names []core.NodeName) {
	for i := range count {
		names = append(names, core.NodeName(fmt.Sprint(prefix, i)))
	}
	return names
}

// missing returns a juror in a cluster of that size, which has just granted its subjects for the last time.
func missing(t *testing.T, size, subjects int) *node {
	n := newNode(t)
	n.meet(namesOf("j", size-1)...)
	n.run(30*time.Second + tick)
	n.want(core.Armed, "")
	for _, name := range namesOf("x", subjects) {
		n.others[name] = core.Lease{UID: stamp.Lease, Version: "1", Record: core.Record{
			State: core.Armed, Revision: stamp.Revision, Timing: timing, Jury: core.Jury{{Node: "me", ID: n.lease.Juror}},
		}}
	}
	// After the first round it reads each of their Leases once.
	for range 2 {
		n.run(tick)
		for _, name := range namesOf("x", subjects) {
			h := n.heartbeatOfX(stamp.Revision)
			h.Node = name
			equal(t, "grant", n.Heartbeat(n.now, h).Granted, true)
		}
	}
	return n
}

// requests runs, and counts the node's reads of Leases and its writes.
func (n *node) requests(d time.Duration) (reads, writes int) {
	before := len(n.writes)
	for end := n.now.Add(d); n.now < end; {
		for n.now = n.now.Add(tick); n.step(); {
			reads += len(n.out.Reads)
		}
	}
	return reads, len(n.writes) - before
}

func (n *node) votes() (count int) {
	for _, report := range n.lease.Reports {
		if report.Vote == stamp {
			count++
		}
	}
	return count
}

func TestVotesWaitForNoTurnAfterOneLossOrInASmallCluster(t *testing.T) {
	for _, c := range []struct{ size, subjects int }{{2000, 1}, {100, 4}} {
		n := missing(t, c.size, c.subjects)
		equal(t, fmt.Sprintf("silence before the votes, %+v", c), n.until("the votes", func() bool { return n.votes() == c.subjects }), wait)
	}
}

func TestJurorOfManyLostNodesTakesTurnsAndStillVotes(t *testing.T) {
	const size, subjects, window = 2000, 4, 20 * time.Second
	const turns = int(window / time.Second * core.TurnRate / size)
	unpaced, _ := missing(t, 100, subjects).requests(window)
	n := missing(t, size, subjects)
	reads, writes := n.requests(window)
	if reads == 0 || reads > turns+1 || unpaced <= turns+1 {
		t.Errorf("%d reads in %d turns, and %d in a small cluster", reads, turns, unpaced)
	}
	if renewals := int(window / renewal); writes > turns+1+renewals {
		t.Errorf("%d writes in %d turns and %d renewals", writes, turns, renewals)
	}
	n.until("the votes", func() bool { return n.votes() == subjects })
}

func TestOwnPermitWaitsForNoTurn(t *testing.T) {
	n := missing(t, 5000, 4)
	for _, seat := range n.lease.Jury {
		n.set(peer{deaf: true, trouble: core.TroubleGossip}, seat.Node)
	}
	n.survives(time.Minute)

	n = missing(t, 5000, 4)
	n.run(2 * suspect)
	n.isolate()
	between(t, "time to the fence", n.until("the fence", n.fenced), term-beat, term)
}
