package e2e

import (
	"slices"
	"time"

	"github.com/picket-dev/picket/test/lab"
)

var (
	four = withPicket("four", lab.Config{Nodes: 4, EagerKubelets: true})
	// zoned has most of its nodes in one zone. If juries ignored zones, those three
	// would go on granting each other.
	zoned = withPicket("zoned", lab.Config{Nodes: 5, Zones: []string{"a", "a", "a", "b", "c"}})
)

func init() {
	register(
		scenario{name: "island", shape: five, run: island, soak: true},
		scenario{name: "even-split", shape: four, run: evenSplit, soak: true},
		scenario{name: "zone", shape: zoned, run: zone, soak: true},
		scenario{name: "blackout", shape: three, run: blackout},
	)
}

// withAPI returns the nodes and the control plane, as one side of a partition.
func (e *env) withAPI(nodes []*lab.Node) []*lab.Node {
	return append(slices.Clone(nodes), e.Node(lab.ControlPlane))
}

// Five nodes split three to two, with the API on either side.
func island(e *env) {
	// The two carry a controller, or nothing could be released wrongly.
	minority := e.controllerNodes()[:2]
	majority := e.others(minority...)
	w := e.writers(
		lab.Writer{Name: "deployment", On: minority[0]},
		lab.Writer{Name: "statefulset", On: minority[1], Kind: lab.StatefulSet},
		lab.Writer{Name: "strict", On: majority[0], Labels: mode("strict")},
		lab.Writer{Name: "first", On: majority[0]},
		lab.Writer{Name: "second", On: majority[1], Kind: lab.StatefulSet},
		lab.Writer{Name: "third", On: majority[2]},
	)
	onMinority, strict, onMajority := w[:2], w[2], w[3:]
	e.untouched(onMajority...)
	e.unreleased(w[2:]...)

	e.Log("the API is with the two")
	cut := time.Now()
	e.ok(e.Partition(majority, e.withAPI(minority)))
	e.awaitStopped(strict)
	e.hold(time.Until(cut.Add(verdictTime)))
	e.stillSilent(strict)
	e.healAndSettle()
	e.untouchedSince(cut, onMinority...)

	e.Log("the API is with the three")
	e.ok(e.Partition(e.withAPI(majority), minority))
	for _, writer := range onMinority {
		e.movedTo(writer, majority)
	}
	e.finally(func() { e.awaitResumed(strict) })
}

// Four nodes split two to two, with the API on both sides, on neither, and on one.
func evenSplit(e *env) {
	left, right := e.Nodes()[:2], e.Nodes()[2:]
	w := e.writersOn(e.Nodes()...)

	e.Log("the API is on both sides")
	cut := time.Now()
	e.ok(e.Partition(left, right))
	e.awaitDisarmed("GossipLost", "")
	e.hold(2 * term)
	e.healAndSettle()
	e.untouchedSince(cut, w...)

	e.Log("the API is on neither side")
	e.ok(e.Partition(left, right, e.Servers()))
	e.awaitStopped(w...)
	e.healAndSettle()
	for _, writer := range w {
		e.awaitResumed(writer)
	}

	e.Log("the API is on one side")
	e.untouched(w[:2]...)
	e.ok(e.Partition(e.withAPI(left), right))
	for _, writer := range w[2:] {
		e.movedTo(writer, left)
	}
}

// The largest of three zones is cut off. Its nodes still hear each other.
func zone(e *env) {
	lost, rest := e.Nodes()[:3], e.Nodes()[3:]
	w := e.writersOn(e.Nodes()...)
	e.untouched(w[3:]...)

	e.ok(e.Partition(lost, e.withAPI(rest)))
	for _, writer := range w[:3] {
		e.movedTo(writer, rest)
	}
}

// Every link is cut. They return one by one, in the order that lets two nodes
// vote on the third for as long as possible.
func blackout(e *env) {
	api, first, second, last := e.Node(lab.ControlPlane), e.node(1), e.node(2), e.node(3)
	w := e.writers(
		lab.Writer{Name: "first", On: first},
		lab.Writer{Name: "second", On: second},
		lab.Writer{Name: "last", On: last, Kind: lab.StatefulSet},
		lab.Writer{Name: "killed", On: last, Labels: mode("fence")},
	)
	killed := w[3]
	e.unreleased(w...)
	e.noEvents("Revoked")

	e.ok(e.Isolate(e.Hosts()...))
	e.awaitStopped(w...)
	e.hold(term)
	e.stillSilent(w...)
	links := [][2]*lab.Node{{first, api}, {second, api}, {first, second}, {first, last}, {second, last}, {last, api}}
	for i, link := range links {
		if i > 0 {
			// A node that stays away for much longer than grace is rightly released.
			e.hold(grace / time.Duration(len(links)-1))
		}
		e.ok(e.Heal(link[0], link[1]))
	}
	for _, writer := range w {
		if kept := e.awaitResumed(writer).By == writer.First; kept == (writer == killed) {
			e.Errorf("%s kept its process: %t, want %t", writer.Name, kept, !kept)
		}
	}
}
