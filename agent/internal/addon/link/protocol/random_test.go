package protocol

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

// world is a manager with one workload, two replicas of picket link, and two workers
// that each keep a copy's pod for ever. Every request is sent, served and answered in
// separate steps, between which its actor may stall or restart.
type world struct {
	*testing.T
	random     *rand.Rand
	now        core.Instant
	assignment Assignment
	madeAt     core.Instant
	leases     map[string]Record
	gates      map[string]*Gate
	actors     []*actor
}

type actor struct {
	steps   []func()
	restart func()
	next    int
	wake    core.Instant
}

var workers = []string{"a", "b"}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 0)), now: at(0), assignment: Assignment{UID: "0"}, leases: map[string]Record{}, gates: map[string]*Gate{}}
	for _, cluster := range workers {
		w.addAgent(cluster)
		w.addRenewer(cluster)
		w.addRenewer(cluster)
	}
	return w
}

func (w *world) addAgent(cluster string) {
	w.gates[cluster] = new(Gate)
	w.gates[cluster].SetPods(w.now, []Pod{job}, nil)
	var sent core.Instant
	var read Record
	w.actors = append(w.actors, &actor{
		steps: []func(){
			func() { sent = w.now },
			func() { read = w.leases[cluster] },
			func() { w.gates[cluster].Read(sent, "lease", read, 0) },
		},
		restart: func() { w.gates[cluster] = restarted(w.T, w.gates[cluster]) },
	})
}

func (w *world) addRenewer(cluster string) {
	var snapshot Snapshot
	var last Record
	var asked core.Instant
	var read Assignment
	w.actors = append(w.actors, &actor{
		steps: []func(){
			func() { last, asked = w.leases[cluster], w.now },
			func() { read = w.assignment },
			func() { snapshot = snapshot.Next(asked, w.now, map[Key]Assignment{job.Workload: read}, timing) },
			func() {
				if confirmed, _ := snapshot.Confirm(cluster, last, timing); w.leases[cluster].Serial == last.Serial {
					w.leases[cluster] = Record{Serial: last.Serial + 1, Timing: timing, Confirmed: confirmed}
				}
			},
		},
		restart: func() { snapshot = Snapshot{} },
	})
}

// step lets a second pass, and returns the workers whose copies run.
func (w *world) step(faults bool) (runs []string) {
	w.now = w.now.Add(time.Second)
	odds := func(n int) bool { return faults && w.random.IntN(n) == 0 }
	switch a := &w.assignment; {
	case a.Cluster == "":
		if w.random.IntN(3) == 0 {
			a.Cluster = workers[w.random.IntN(2)]
		}
	case odds(100):
		a.Cluster, a.Evictions = "", a.Evictions+1
	case odds(200) && w.now.Since(w.madeAt) > timing.Term/2:
		*a, w.madeAt = Assignment{UID: strconv.Itoa(w.random.Int())}, w.now
	}
	for _, a := range w.actors {
		switch {
		case w.now < a.wake || w.random.IntN(4) == 0:
		case odds(80):
			a.wake = w.now.Add(time.Duration(w.random.IntN(150)) * time.Second)
		case odds(300):
			a.restart()
			a.next = 0
		default:
			a.steps[a.next]()
			a.next = (a.next + 1) % len(a.steps)
		}
	}
	for _, cluster := range workers {
		// A node may take all of the margin to act.
		if r, _ := w.gates[cluster].Decide(w.now.Add(-timing.Margin)); len(r.Running) > 0 {
			runs = append(runs, cluster)
		}
	}
	return runs
}

func TestTwoCopiesNeverRunAtOnce(t *testing.T) {
	moves := 0
	for seed := range uint64(100) {
		w, last := newWorld(t, seed), ""
		var runs []string
		for second := range 3400 {
			if runs = w.step(second < 3000); len(runs) > 1 {
				t.Fatalf("seed %d: both copies run at %d s", seed, second)
			} else if len(runs) == 1 && runs[0] != last {
				moves, last = moves+1, runs[0]
			}
		}
		if len(runs) != 1 || runs[0] != w.assignment.Cluster {
			t.Fatalf("seed %d: after the faults it runs on %v, and is assigned to %s", seed, runs, w.assignment.Cluster)
		}
	}
	if moves < 300 {
		t.Errorf("the workload moved only %d times", moves)
	}
}
