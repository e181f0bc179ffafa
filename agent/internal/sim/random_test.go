package sim

import (
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const defaultRuns = 10_000

// ceiling is what the default seeds have come to. They always take the same course, so any
// growth comes from a change to the code. A change that must raise a figure says why.
var ceiling = Tally{Fences: 22_903, Releases: 12_687}

var (
	runs     = flag.Uint64("runs", defaultRuns, "how many seeds to run")
	from     = flag.Uint64("from", 1, "the first seed")
	seed     = flag.Uint64("seed", 0, "replay this seed alone")
	shrunk   = flag.Bool("shrink", false, "with -seed, drop the faults that its failure does not need")
	failures = flag.Int("failures", 1, "stop after this many failed seeds")
)

func TestRandom(t *testing.T) {
	if *seed != 0 {
		script := Generate(*seed)
		if *shrunk {
			script = shrink(script, *seed)
		}
		replay(t, *seed, script, *trace)
		return
	}
	// Runs make much garbage and keep none.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var (
		next    atomic.Uint64
		workers sync.WaitGroup
		mu      sync.Mutex
		total   Tally
		done    int
		failed  []uint64
	)
	began := time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i, stop := next.Add(1), false; i <= *runs && !stop; i = next.Add(1) {
				seed := *from + i - 1
				tally, err := Play(Generate(seed), Options{Seed: seed})
				mu.Lock()
				done++
				total = Tally{total.Fences + tally.Fences, total.Releases + tally.Releases, total.Time + tally.Time}
				if err != nil {
					t.Errorf("seed %d: %v", seed, err)
					failed = append(failed, seed)
				}
				stop = len(failed) >= *failures
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("%d runs in %v: %.0f simulated hours, %d fences, %d releases",
		done, time.Since(began).Round(time.Second), total.Time.Hours(), total.Fences, total.Releases)
	grown := total.Fences > ceiling.Fences || total.Releases > ceiling.Releases
	if grown && *runs == defaultRuns && *from == 1 {
		t.Errorf("that is more than the ceiling of %d fences and %d releases", ceiling.Fences, ceiling.Releases)
	}
	if len(failed) > 0 {
		first := slices.Min(failed)
		t.Logf("for every write, run: go test ./agent/internal/sim -run TestRandom -v -writes -seed %d", first)
		replay(t, first, shrink(Generate(first), first), false)
	}
}

func replay(t *testing.T, seed uint64, script string, verbose bool) {
	var transcript strings.Builder
	if _, err := Play(script, Options{Seed: seed, Transcript: &transcript, Verbose: verbose}); err != nil {
		t.Errorf("seed %d: %v", seed, err)
	}
	t.Log("\n" + transcript.String())
}

// shrink drops the faults that a failure does not need. It keeps the lines that
// make a script fair: its waits and repairs, and whatever an expectation is about.
func shrink(script string, seed uint64) string {
	_, want := Play(script, Options{Seed: seed})
	if want == nil {
		return script
	}
	lines := slices.Collect(strings.Lines(script))
	last := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "expect") })
	for i := last - 2; i > 0; i-- {
		if verb := strings.Fields(lines[i])[0]; slices.Contains([]string{"start", "run", "heal", "join", "mend", "expect"}, verb) {
			continue
		}
		fewer := slices.Delete(slices.Clone(lines), i, i+1)
		if _, err := Play(strings.Join(fewer, ""), Options{Seed: seed}); err != nil && err.Error() == want.Error() {
			lines = fewer
		}
	}
	return strings.Join(lines, "")
}

func TestSeedsReplay(t *testing.T) {
	for seed := range uint64(50) {
		var first, second strings.Builder
		for _, transcript := range []*strings.Builder{&first, &second} {
			if _, err := Play(Generate(seed), Options{Seed: seed, Transcript: transcript, Verbose: true}); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		if first.String() != second.String() {
			t.Fatalf("seed %d took two courses", seed)
		}
	}
}

func TestBadScripts(t *testing.T) {
	for _, script := range []string{"start", "cluster 0 fast", "cluster 3 slow", "cluster 3 fast\nisolate n4", "cluster 3 fast\nrun 1s 2s", "cluster 3 fast\nrestore", "cluster 3 fast\npod a"} {
		if _, err := Play(script, Options{}); err == nil || !strings.Contains(err.Error(), "makes no sense") {
			t.Errorf("Play(%q) = %v, want it refused", script, err)
		}
	}
}
