package sim

import (
	"fmt"
	"strings"

	"github.com/picket-dev/picket/agent/internal/core"
)

var outcomes = [...]string{
	core.Failed: "no answer", core.OK: "ok", core.Conflict: "conflict",
	core.Missing: "missing", core.Refused: "refused", core.Unreadable: "unreadable",
}

func (w *world) tell(n *node, e core.Event) {
	switch {
	case w.log == nil:
	case e.Kind == core.EventVoted:
		w.say(n.name, "votes on %s", e.Subject)
	case e.Kind == core.EventJuryChanged || e.Kind == core.EventFault || e.Kind == core.EventUninstall:
		w.detail(n.name, "%s", e.Kind)
	case e.Reason == "" || e.Kind == core.EventVerified || e.Kind == core.EventResumed:
		w.say(n.name, "%s", e.Kind)
	default:
		w.say(n.name, "%s (%s)", e.Kind, e.Reason)
	}
}

func (w *world) tellMarks(who core.NodeName, n *node, marks core.Marks) {
	switch old := n.object.marks; {
	case !marks.Tainted:
		w.say(who, "readmits %s", n.name)
	case marks.OutOfService != old.OutOfService:
		w.say(who, "sets out-of-service on %s to %t", n.name, marks.OutOfService)
	case marks.Full != old.Full:
		w.detail(who, "sets %s to be full: %t", n.name, marks.Full)
	case old.Tainted:
		w.detail(who, "changes the reason on %s to %s", n.name, marks.Partitioned)
	default:
		w.say(who, "taints %s (%s)", n.name, marks.Partitioned)
	}
}

func releasedUIDs(lease *core.Lease) []core.PodUID {
	var uids []core.PodUID
	for _, p := range lease.Released {
		uids = append(uids, p.UID)
	}
	return uids
}

// describe puts a Lease on one line, without its empty fields.
func describe(l *core.Lease) string {
	var jury, reports []string
	for _, seat := range l.Jury {
		jury = append(jury, string(seat.Node))
	}
	for _, r := range l.Reports {
		if r.Reason != "" || r.Vote.Revision != 0 {
			reports = append(reports, fmt.Sprintf("%s:%s/heard %d/vote %d", r.Node, r.Reason, r.Heard.Revision, r.Vote.Revision))
		}
	}
	fields := []string{fmt.Sprintf("%s@%d %s term=%v", l.UID, l.Revision, l.State, l.Timing.Term)}
	for _, field := range strings.Split(fmt.Sprintf(
		"reason=%s;jury=%v;held=%t;incomplete=%t;trouble=%d;settling=%s;spared=%v;spent=%v;released=%v;reports=%v",
		l.Reason, jury, l.Held, l.Incomplete, l.Trouble, l.Settling, l.Spared, l.Spent, releasedUIDs(l), reports), ";") {
		if _, value, _ := strings.Cut(field, "="); value != "" && value != "[]" && value != "false" && value != "0" {
			fields = append(fields, field)
		}
	}
	return strings.Join(fields, " ")
}
