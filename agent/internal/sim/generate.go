package sim

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// author writes one random script.
type author struct {
	*rand.Rand
	strings.Builder
	size   int
	timing core.Timing
	// victim gets most of the faults, so that they pile up.
	victim string
}

// Generate writes the script for a seed. Of ten seeds, four mix any faults, two
// keep a node on the edge of its release, two
// have faults that all nodes share, one has a blackout or a blip, and one has a node that
// must lose its pods.
func Generate(seed uint64) string {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 2))}
	switch seed % 10 {
	case 0:
		a.cluster(3)
		a.failover()
	case 1, 2:
		a.cluster(2)
		a.shared()
	case 3:
		a.cluster(3)
		pick(a, a.blackout, a.blackout, a.blip)()
	case 4, 5:
		a.cluster(2)
		a.siege()
	default:
		a.cluster(2)
		a.chaos()
	}
	a.line("heal")
	a.line("expect recovery")
	if seed%10 >= 4 && a.oneIn(2) {
		a.encore()
	}
	return a.String()
}

// encore tests whether a cluster that looks whole again is: it must still ride
// out an outage, or fail over.
func (a *author) encore() {
	// A write that began during the faults may take until SlowWrite to end, and another has to follow it.
	a.line("run %v", core.SlowWrite+a.timing.Renewal)
	a.line("expect recovery")
	if a.oneIn(2) {
		a.line("expect no-fence")
		a.outage()
		a.line("run %v", 2*a.timing.Term)
		return
	}
	n := pick(a, a.victim, a.anyNode())
	a.line("pod last %s", n)
	a.line("isolate %s", n)
	a.line("expect moved %s", n)
}

func (a *author) line(format string, args ...any) { _, _ = fmt.Fprintf(a, format+"\n", args...) }

func pick[T any](a *author, choices ...T) T { return choices[a.IntN(len(choices))] }

func (a *author) oneIn(n int) bool { return a.IntN(n) == 0 }

func (a *author) upTo(d time.Duration) time.Duration {
	return time.Duration(a.Int64N(int64(d))).Truncate(ms)
}

func (a *author) wait(limit time.Duration) { a.line("run %v", a.upTo(limit)) }

func (a *author) outage() { a.line("api down%s", pick(a, "", " silently")) }

func (a *author) anyNode() string { return "n" + strconv.Itoa(1+a.IntN(a.size)) }

// some picks the victim, another node, a few, or all.
func (a *author) some() string {
	switch a.IntN(10) {
	case 0:
		return "all"
	case 1:
		return a.victim + "," + a.anyNode()
	case 2:
		return a.anyNode() + "," + a.anyNode()
	case 3, 4:
		return a.anyNode()
	}
	return a.victim
}

func (a *author) cluster(least int) {
	a.size = max(least, pick(a, 2, 3, 3, 3, 3, 3, 3, 4, 4, 4, 5))
	if a.oneIn(60) {
		a.size = 6 + a.IntN(3)
	}
	profile := "coarse"
	switch {
	case a.oneIn(20):
		profile = "brisk"
	case a.oneIn(5):
		profile = "tight"
	}
	a.timing, a.victim = profiles[profile], a.anyNode()
	options := " attended"
	if a.size == 2 {
		options += " two-nodes"
	}
	if !a.oneIn(20) {
		options += " lazy"
	}
	if a.oneIn(2) {
		options += " aligned"
	}
	if a.oneIn(4) {
		options += " zones " + pick(a, "a,b", "a,b,c", "a,a,b")
	}
	a.line("cluster %d %s%s", a.size, profile, options)
	if profile == "tight" && a.oneIn(4) {
		a.line("no-deadline %s", a.victim)
	}
	if a.oneIn(4) {
		a.line("systemd %s", pick(a, "all", a.victim))
	}
	a.line("pod a %s%s", a.victim, pick(a, "", "", " fence", " probed", " tolerant"))
	a.line("pod b %s %s%s", a.victim, a.mode(), pick(a, "", " volume", " volume", " share", " disk"))
	a.line("pod c %s %s%s", pick(a, a.victim, a.anyNode()), a.mode(), pick(a, "", " volume", " share", " opaque", " bare", " tied", " tied disk", " own-runtime", " stray"))
	a.line("start")
}

func (a *author) mode() core.Mode {
	return pick(a, core.ModeFence, core.ModeStrict, core.ModePause, core.ModePause, core.ModeExempt)
}

// failover keeps one node in trouble until its pods have moved.
func (a *author) failover() {
	if a.oneIn(3) {
		a.line("jitter %v", a.upTo(a.timing.Heartbeat/2))
	}
	if a.oneIn(4) {
		a.line("controller c1 stop")
	}
	if a.oneIn(4) {
		a.line("controller c2 restart")
	}
	if a.oneIn(4) {
		a.line("%s %s", pick(a, "crash", "wipe", "rollout"), a.anyNode())
		a.line("run %v", 3*a.timing.Term)
		a.line("expect recovery")
	}
	fault := pick(a, "isolate", "isolate", "split", "api cut", "api mute", "kubelet stop", "apiserver fail", "power-off", "shut-down", "hang", "drop all", "request")
	slow := fault == "isolate" && a.oneIn(4)
	if slow {
		a.line("webhook slow")
	}
	a.line("%s %s", fault, a.victim)
	if fault == "isolate" && a.oneIn(2) {
		a.wait(2 * a.timing.Term)
		a.line("%s %s", pick(a, "crash", "wipe", "hang"), a.victim)
	}
	a.line("expect moved %s", a.victim)
	if next := a.anyNode(); a.size >= 4 && next != a.victim {
		// Juries must mend in time for a second loss.
		a.line("webhook off")
		if slow {
			// A strict pod that it has stopped before its start is kept if its node is lost during the deletion.
			a.line("run %v", core.SlowWrite)
		}
		a.line("run %v", 2*a.timing.Renewal)
		a.line("pod next %s", next)
		a.line("isolate %s", next)
		a.line("expect moved %s", next)
	}
}
