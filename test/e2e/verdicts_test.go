package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// healAndSettle ends one case of a scenario that has several.
func (e *env) healAndSettle() {
	e.Helper()
	e.ok(e.Restore(e.ctx))
	e.settled()
}

// untouchedSince demands that the writers have neither restarted nor paused so far.
func (e *env) untouchedSince(from time.Time, writers ...*lab.Workload) {
	e.Helper()
	to := time.Now()
	for _, w := range writers {
		if err := e.witness(w).Untouched(from, to, maxSilence); err != nil {
			e.Fatalf("%s was touched: %v", w.Name, err)
		}
	}
}

// stillSilent demands that writers which have stopped have not started again.
func (e *env) stillSilent(writers ...*lab.Workload) {
	e.Helper()
	for _, w := range writers {
		if last, _ := e.witness(w).Last(); last.By != w.First || time.Since(last.Time) < maxSilence {
			e.Fatalf("%s has written again", last.By)
		}
	}
}

// movedTo waits for the writer to move, ordered, and demands that it went to one of the nodes.
func (e *env) movedTo(w *lab.Workload, nodes []*lab.Node) {
	e.Helper()
	if to := e.ordered(w).FirstNew.By.Node; !slices.Contains(nodes, e.Node(to)) {
		e.Errorf("%s moved to %s, which is on the wrong side", w.Name, to)
	}
}

// neverAccused demands that by the end none of the nodes was tainted, fenced or revoked.
func (e *env) neverAccused(nodes ...*lab.Node) {
	e.finally(func() {
		for _, n := range nodes {
			if got := e.events(n); slices.ContainsFunc(got, func(r string) bool { return r == "Partitioned" || r == "Fenced" || r == "Revoked" }) {
				e.Errorf("%s has the Events %v", n.Name, got)
			}
		}
	})
}

// oneEpisode demands that by the end the node was tainted once and readmitted once.
func (e *env) oneEpisode(n *lab.Node) {
	e.expectEvents(n, "Partitioned", "Readmitted")
	e.finally(func() {
		if got := slices.DeleteFunc(e.events(n), func(r string) bool { return r != "Partitioned" && r != "Readmitted" }); len(got) != 2 {
			e.Errorf("%s has the Events %v, want one of each", n.Name, got)
		}
	})
}

// says matches a status with that reason, whose detail contains the text.
func says(reason, text string) func(product.NodeStatus) bool {
	return func(s product.NodeStatus) bool { return s.Reason == reason && strings.Contains(s.Detail, text) }
}

// awaitDisarmed waits until status shows every node disarmed, and names the cause.
func (e *env) awaitDisarmed(reason, text string) {
	e.Helper()
	e.awaitStatus(fmt.Sprintf("every node disarmed for %s %q", reason, text), func(s product.NodeStatus) bool {
		return s.State == "disarmed" && says(reason, text)(s)
	}, e.Nodes()...)
}
