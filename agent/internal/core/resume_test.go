package core_test

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// answerWillingly has each juror answer as one that would let the node resume.
func (n *node) answerWillingly(beats []core.Outgoing) {
	for _, h := range beats {
		r := n.reply(h.To, h.Heartbeat)
		r.Willing, r.Granted = true, h.Heartbeat.Resume
		n.Reply(n.now, r)
	}
}

func TestRule21WriteFromBeforeTheFenceDoesNotBarGrants(t *testing.T) {
	n := armed(t)
	n.set(peer{deaf: true})
	n.api = apiSlow
	n.until("the fence", n.fenced)
	n.acknowledge()
	n.set(peer{})
	for range 3 {
		n.now = n.now.Add(beat)
		n.out = n.Step(n.now)
		n.answerWillingly(n.out.Heartbeats)
	}
	n.want(core.Armed, "")
}

func TestRule21GrantThatComesTooLateSetsOffNoHeartbeats(t *testing.T) {
	n := armed(t)
	n.isolate()
	n.until("the fence", n.fenced)
	n.set(peer{})
	n.now = n.now.Add(beat)
	n.answerWillingly(n.Step(n.now).Heartbeats)
	n.now = n.now.Add(time.Millisecond)
	asked := n.Step(n.now).Heartbeats
	equal(t, "it asks to resume", asked[0].Heartbeat.Resume, true)

	n.now = n.now.Add(wait)
	n.answerWillingly(asked)
	due := n.Step(n.now).Heartbeats
	n.Reply(n.now, n.reply(due[0].To, due[0].Heartbeat))
	equal(t, "heartbeats before their time", len(n.Step(n.now).Heartbeats), 0)
	n.want(core.Fenced, core.ReasonIsolated)
}
