package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "one-way", shape: five, run: oneWay, soak: true},
		scenario{name: "lossy", shape: five, run: lossy, soak: true},
		// It leaves a long hold-down behind, so it comes last on its cluster.
		scenario{name: "flapping", shape: zoned, run: flapping, spoils: true, soak: true},
	)
}

// One node cannot send. Another cannot receive, so its jurors hear it and grant
// to no effect.
func oneWay(e *env) {
	mute, deaf := e.node(4), e.node(5)
	rest := e.others(mute, deaf)
	w := e.writersOn(e.Nodes()...)
	e.untouched(w[:3]...)

	for _, host := range e.Hosts() {
		if host != mute {
			e.ok(e.CutOneWay(mute, host))
		}
		if host != deaf {
			e.ok(e.CutOneWay(host, deaf))
		}
	}
	for _, writer := range w[3:] {
		e.movedTo(writer, rest)
	}
	e.neverAccused(rest...)
}

// A node's links go down again each time that it has resumed.
func flapping(e *env) {
	const flaps = 3
	victim := e.node(5)
	w := e.writers(lab.Writer{Name: "writer", On: victim, Kind: lab.StatefulSet}, lab.Writer{Name: "bystander", On: e.node(4)})
	e.untouched(w[1])

	var healed time.Time
	for flap := 1; flap <= flaps; flap++ {
		e.ok(e.Isolate(victim))
		e.awaitRecord(victim, "revoked", func(r leaseRecord) bool { return r.State == "revoked" })
		if flap == 1 {
			e.ordered(w[0])
		}
		healed = time.Now()
		e.ok(e.HealAll())
		if r := e.awaitRecord(victim, "armed", func(r leaseRecord) bool { return r.State == "armed" }); r.Fences != flap {
			e.Fatalf("its Lease counts %d fences after %d", r.Fences, flap)
		}
	}

	e.awaitRecord(victim, "settled", func(r leaseRecord) bool { return r.Settling == "" })
	holdDown := grace << (flaps - 1)
	e.awaitStatus(fmt.Sprint("a hold-down of ", holdDown), says("HoldDown", holdDown.String()), victim)
	e.until(victim.Name+" to be readmitted", func() error { return e.leftovers(victim) })
	if took := time.Since(healed); took < holdDown {
		e.Errorf("it was readmitted after %s, want %s or more", took, holdDown)
	}
	e.oneEpisode(victim)
}

// Every link loses a fifth of its packets.
func lossy(e *env) {
	e.untouched(e.writersOn(e.Nodes()...)...)
	e.noEvents("Fenced", "Revoked")
	before := map[*lab.Node]int{}
	for _, n := range e.Nodes() {
		before[n] = e.retransmissions(n)
	}

	e.ok(e.SetLoss(20))
	e.hold(verdictTime + 2*grace)
	for _, n := range e.Nodes() {
		if again := e.retransmissions(n) - before[n]; again < 5 {
			e.Errorf("%s sent only %d segments again, so it lost next to nothing", n.Name, again)
		}
	}
}

// retransmissions counts the TCP segments that the node has had to send again.
func (e *env) retransmissions(n *lab.Node) int {
	e.Helper()
	out, err := n.Run(e.ctx, "grep", "^Tcp:", "/proc/net/snmp")
	e.ok(err)
	// A line of names is followed by a line of values.
	fields := strings.Fields(out)
	for i, name := range fields[:len(fields)/2] {
		if name == "RetransSegs" {
			count, err := strconv.Atoi(fields[len(fields)/2+i])
			e.ok(err)
			return count
		}
	}
	e.Fatalf("no RetransSegs in %q", out)
	return 0
}
