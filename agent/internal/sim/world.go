package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// maxNodes bounds the cluster of a script. A [Fleet] may be of any size.
const maxNodes = 9

const (
	// killAfter is the shipped setting, and probeLimit the pause that a probed pod can bear.
	killAfter  = 5 * time.Minute
	probeLimit = 19 * sec
)

// profiles holds the shipped timings, and three of the simulator's own. coarse and brisk have the
// fewest heartbeats and the least margin that the config allows. lenient has time for a blip.
var profiles = map[string]core.Timing{
	"instant": {Term: 600 * ms, Margin: 110 * ms, Heartbeat: 100 * ms, Suspect: 200 * ms, Renewal: 4 * sec, Grace: 4 * sec},
	"fast":    {Term: 2 * sec, Margin: 500 * ms, Heartbeat: 200 * ms, Suspect: 600 * ms, Renewal: 4 * sec, Grace: 4 * sec},
	"default": {Term: 5 * sec, Margin: sec, Heartbeat: 500 * ms, Suspect: 1500 * ms, Renewal: 10 * sec, Grace: 10 * sec},
	"relaxed": {Term: 30 * sec, Margin: 3 * sec, Heartbeat: 3 * sec, Suspect: 9 * sec, Renewal: 10 * sec, Grace: 20 * sec},
	"coarse":  {Term: 9 * sec, Margin: 340 * ms, Heartbeat: 1500 * ms, Suspect: 3 * sec, Renewal: 10 * sec, Grace: 10 * sec},
	"tight":   {Term: 9 * sec, Margin: 190 * ms, Heartbeat: 1500 * ms, Suspect: 3 * sec, Renewal: 10 * sec, Grace: 10 * sec},
	"lenient": {Term: 5 * sec, Margin: 6 * sec, Heartbeat: 500 * ms, Suspect: 1500 * ms, Renewal: 10 * sec, Grace: 10 * sec},
	"brisk":   {Term: 3 * sec, Margin: 280 * ms, Heartbeat: 500 * ms, Suspect: sec, Renewal: 5 * sec, Grace: 5 * sec},
}

// world is one simulated cluster.
type world struct {
	now    time.Duration
	agenda agenda
	rand   *rand.Rand
	serial int

	net       network
	api       apiServer
	nodes     []*node
	replicas  []*replica
	workloads []*workload
	// pods holds every pod that there has been, agents' included.
	pods []*pod
	// In an uninstall, the agents keep their rights until rightsUntil.
	uninstalled bool
	rightsUntil time.Duration
	// linked means that some workload depends on a link.
	linked bool
	// evicting means that the taint manager has been at work.
	evicting bool
	// aligned means that the wall clocks agree, so that all heartbeats go out together.
	aligned bool
	// lazy agents skip the Step after a packet while their permit is fresh.
	lazy bool
	// fleet is nil in a scripted cluster.
	fleet *fleet

	checker
	load  load
	audit *Audit
	// log gets the transcript, with times counted from origin.
	log     io.Writer
	verbose bool
	origin  time.Duration
}

func (w *world) after(d time.Duration, do func()) { w.agenda.push(w.now+d, do) }

func (w *world) every(d time.Duration, do func()) {
	var tick func()
	tick = func() {
		do()
		w.after(d, tick)
	}
	w.after(w.upTo(d), tick)
}

// run lets time pass, unless a promise breaks first.
func (w *world) run(d time.Duration) {
	end := w.now + d
	for w.broken == nil && len(w.agenda.events) > 0 && w.agenda.events[0].at <= end {
		e := w.agenda.pop()
		w.now = max(w.now, e.at)
		e.do()
	}
	w.now = end
}

// runUntil reports whether the condition came true within the limit.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now + limit; !done(); w.run(sec) {
		if w.now >= end || w.broken != nil {
			return false
		}
	}
	return true
}

func (w *world) upTo(d time.Duration) time.Duration {
	if d <= 0 {
		return 0
	}
	return time.Duration(w.rand.Int64N(int64(d)))
}

func (w *world) chance(percent int) bool { return percent > 0 && w.rand.IntN(100) < percent }

func (w *world) newClock() clock {
	return clock{boot: w.now, drift: int64(w.rand.IntN(3)-1) * maxDrift}
}

func (w *world) unique(prefix string) string {
	w.serial++
	return prefix + strconv.Itoa(w.serial)
}

// node finds a node by the number in its name.
func (w *world) node(name core.NodeName) *node {
	number := 0
	for _, digit := range []byte(name[1:]) {
		number = 10*number + int(digit-'0')
	}
	return w.nodes[number-1]
}

// say adds a line to the transcript.
func (w *world) say(who core.NodeName, format string, args ...any) {
	if w.log != nil {
		_, _ = fmt.Fprintf(w.log, "%8.2fs  %-3s %s\n", (w.now - w.origin).Seconds(), who, fmt.Sprintf(format, args...))
	}
}

// detail adds a line that only a replay shows.
func (w *world) detail(who core.NodeName, format string, args ...any) {
	if w.verbose {
		w.say(who, "    "+format, args...)
	}
}
