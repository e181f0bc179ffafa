package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/picket-dev/picket/test/lab"
)

// campaignFault is what a step does to the links.
type campaignFault string

const (
	campaignCut        campaignFault = "cut"
	campaignDoubleCut  campaignFault = "double cut"
	campaignAPICut     campaignFault = "API-only cut"
	campaignPeersCut   campaignFault = "peers-only cut"
	campaignBlip       campaignFault = "blip"
	campaignBlackout   campaignFault = "blackout"
	campaignSignalOnly campaignFault = "no cut"
)

// campaignDeck is shuffled and played to its end again and again, so that even a short campaign has every fault.
var campaignDeck = []campaignFault{
	campaignCut, campaignCut, campaignDoubleCut, campaignAPICut, campaignPeersCut, campaignBlip, campaignBlip,
	campaignBlackout, campaignBlackout, campaignSignalOnly, campaignSignalOnly, campaignSignalOnly,
}

const (
	// A node is cut only while it has fewer recent fences than a limit, which rises from the first
	// of these to the second. So cuts go on to the end, and no hold-down is longer than 128 s.
	campaignFirstFences, campaignLastFences = 3, 6
	// campaignCrashWindow is the minute in which a third crash disarms a node, and time for the guard to see a hang.
	campaignCrashWindow = 75 * time.Second
)

type campaignStep struct {
	// calm is the wait before the fault, which varies its phase among heartbeats and renewals.
	calm    time.Duration
	fault   campaignFault
	victims []*lab.Node
	// length is zero for a cut that lasts until the victims' pods have moved.
	length time.Duration
	// A step signals one process at most, so a node's agent and guard are never both stopped.
	signal *campaignSignal
}

type campaignSignal struct {
	node    *lab.Node
	process string
	// after counts from the cut. stopFor is zero for SIGKILL.
	after, stopFor time.Duration
}

func (s campaignStep) String() string {
	text := string(s.fault)
	for _, n := range s.victims {
		text += " " + n.Name
	}
	if s.length > 0 {
		text += fmt.Sprint(" for ", s.length)
	}
	if sig := s.signal; sig != nil {
		what := "is killed"
		if sig.stopFor > 0 {
			what = fmt.Sprint("is stopped for ", sig.stopFor)
		}
		text += fmt.Sprintf("; after %s the %s of %s %s", sig.after, sig.process, sig.node.Name, what)
	}
	return text
}

// touched returns the nodes whose writers are not bystanders. A controller's fate is no matter of its node's.
func (s campaignStep) touched() []*lab.Node {
	if s.signal == nil || s.signal.process == "controller" {
		return s.victims
	}
	return append(slices.Clone(s.victims), s.signal.node)
}

// campaignPlanner draws steps. The seed fixes the order of the faults and every draw,
// but which node a draw means depends on where the scheduler has put the writers.
type campaignPlanner struct {
	c        *campaign
	shuffler *rand.Rand
	// dice is new for each step, so that a step which needs fewer draws does not shift the later ones.
	dice *rand.Rand
	deck []campaignFault
	// crashes holds when each node's agent was killed or stopped. Its guard kills one that is stopped.
	crashes map[*lab.Node][]time.Time
}

func newCampaignPlanner(c *campaign, seed uint64) *campaignPlanner {
	return &campaignPlanner{c: c, shuffler: rand.New(rand.NewPCG(seed, 0)), crashes: map[*lab.Node][]time.Time{}}
}

// next draws a step. progress is the share of the campaign that has passed.
func (p *campaignPlanner) next(progress float64) campaignStep {
	if len(p.deck) == 0 {
		p.deck = slices.Clone(campaignDeck)
		p.shuffler.Shuffle(len(p.deck), func(i, j int) { p.deck[i], p.deck[j] = p.deck[j], p.deck[i] })
	}
	p.dice = rand.New(rand.NewPCG(p.shuffler.Uint64(), 0))
	step := campaignStep{fault: p.deck[0], calm: p.between(time.Second, 3*time.Second)}
	p.deck = p.deck[1:]

	switch step.fault {
	case campaignBlackout:
		step.length = p.between(3*time.Second, 20*time.Second)
		return step
	case campaignSignalOnly:
	default:
		limit := campaignFirstFences + int(progress*(campaignLastFences-campaignFirstFences+1))
		if step.victims = p.victims(step.fault, min(limit, campaignLastFences)); step.victims == nil {
			// A step without a cut gives the counts of fences time to start again.
			step.fault = campaignSignalOnly
		}
	}
	if step.fault == campaignBlip {
		step.length = p.between(term/2, 2*term)
	}
	if step.fault == campaignSignalOnly {
		step.signal = p.signal(p.pick(slices.DeleteFunc(p.c.e.Nodes(), func(n *lab.Node) bool { return !p.carries(n) })))
	} else if p.dice.IntN(2) == 0 {
		step.signal = p.signal(step.victims[0])
	}
	return step
}

// victims prefers the nodes with the fewest recent fences. The first carries writers, and
// so does a second if any can. It returns nil if too few nodes are under the limit.
func (p *campaignPlanner) victims(fault campaignFault, limit int) []*lab.Node {
	count := 1
	if fault == campaignDoubleCut {
		count = 2
	}
	nodes, fences := p.c.e.Nodes(), p.c.fences
	p.dice.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	nodes = slices.DeleteFunc(nodes, func(n *lab.Node) bool { return fences[n] >= limit })
	rank := map[bool]int{false: 1}
	slices.SortStableFunc(nodes, func(a, b *lab.Node) int {
		return cmp.Or(rank[p.carries(a)]-rank[p.carries(b)], fences[a]-fences[b])
	})
	if len(nodes) < count || !p.carries(nodes[0]) {
		return nil
	}
	return nodes[:count]
}

// signal picks the node's agent or guard, or a controller anywhere.
func (p *campaignPlanner) signal(n *lab.Node) *campaignSignal {
	s := &campaignSignal{node: n, process: []string{"agent", "guard", "controller"}[p.dice.IntN(3)], after: p.between(0, 2*term)}
	if p.dice.IntN(2) == 0 {
		s.stopFor = p.between(term/2, 4*term)
	}
	switch s.process {
	case "controller":
		s.node = p.pick(slices.DeleteFunc(p.c.e.Nodes(), func(n *lab.Node) bool { return len(picketsOn(n, "controller")) == 0 }))
	case "agent":
		p.crashes[n] = slices.DeleteFunc(p.crashes[n], func(at time.Time) bool { return time.Since(at) > campaignCrashWindow })
		if len(p.crashes[n]) < 2 {
			p.crashes[n] = append(p.crashes[n], time.Now())
		} else {
			s.process = "guard"
		}
	}
	return s
}

func (p *campaignPlanner) carries(n *lab.Node) bool {
	return slices.ContainsFunc(p.c.writers, func(w *campaignWriter) bool { return w.process.Node == n.Name })
}

func (p *campaignPlanner) pick(nodes []*lab.Node) *lab.Node { return nodes[p.dice.IntN(len(nodes))] }

func (p *campaignPlanner) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(p.dice.Int64N(int64(most-least)))).Round(10 * time.Millisecond)
}
