package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

const scenarioTimeout = 5 * time.Minute

// leftOut says, by a scenario's soak mark, whether -only leaves it out.
var leftOut = map[bool]bool{}

func init() {
	flag.Func("only", "run only the `regular` scenarios, or only the soaks", func(kind string) error {
		if kind != "regular" && kind != "soaks" {
			return errors.New("it takes regular or soaks")
		}
		leftOut[kind == "regular"] = true
		return nil
	})
	flag.DurationVar(&lab.Patience, "patience", lab.Patience, "how long a scenario waits for any one thing")
}

// A shape is a cluster that scenarios share.
type shape struct {
	name   string
	config lab.Config
	// build is like a scenario's, for a program that install needs.
	build func(context.Context) error
	// install, if set, runs once on each new cluster.
	install func(*env)
	// settled, if set, runs after each scenario, once every fault has ended.
	settled func(*env)
}

type scenario struct {
	name  string
	shape *shape
	run   func(*env)
	// build, if set, compiles a program that it needs. That comes before its time
	// limit starts, which a first build alone can exceed.
	build func(context.Context) error
	// spoils marks one that changes its cluster for good, so the next gets a new one.
	spoils bool
	// soak marks one that mostly waits, and that `make test` has no time for.
	soak bool
	// timeout replaces scenarioTimeout, for a soak that has to wait longer.
	timeout time.Duration
}

var scenarios []scenario

// register adds scenarios. Each file calls it from its init.
func register(s ...scenario) { scenarios = append(scenarios, s...) }

// TestScenarios runs the scenarios shape by shape. A cluster starts when a
// selected scenario first needs it, and only one is alive at a time.
func TestScenarios(t *testing.T) {
	if err := programs.NeedRoot(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	if testing.Short() {
		t.Skip("scenarios take minutes")
	}
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	rank := map[bool]int{true: 1}
	slices.SortStableFunc(scenarios, func(a, b scenario) int {
		return cmp.Or(cmp.Compare(a.shape.name, b.shape.name), rank[a.spoils]-rank[b.spoils])
	})
	var r runner
	defer r.discard(t)
	var names []string
	played := false
	for _, s := range scenarios {
		if ctx.Err() != nil {
			t.Fatal("interrupted")
		}
		if leftOut[s.soak] {
			continue
		}
		names = append(names, s.name)
		t.Run(s.name, func(t *testing.T) {
			played = true
			r.play(ctx, t, s)
		})
	}
	if !played {
		t.Errorf("no scenario has that name; there are %v", names)
	}
}

// runner holds the cluster that is alive.
type runner struct {
	shape   *shape
	cluster *lab.Cluster
}

func (r *runner) play(ctx context.Context, t *testing.T, s scenario) {
	for _, build := range []func(context.Context) error{s.shape.build, s.build} {
		if build == nil {
			continue
		}
		if err := build(ctx); err != nil {
			t.Fatal(err)
		}
	}
	// Only a scenario that ran to its end leaves a cluster fit for the next.
	finished := false
	defer func() {
		if t.Failed() && r.cluster != nil && ctx.Err() == nil {
			dir, err := r.cluster.Dump(s.name)
			t.Logf("logs are in %s", dir)
			if err != nil {
				t.Log(err)
			}
		}
		if !finished || t.Failed() || s.spoils {
			r.discard(t)
		}
	}()

	fresh := r.shape != s.shape
	if fresh {
		r.discard(t)
		began := time.Now()
		cluster, err := lab.Start(ctx, s.shape.config)
		if err != nil {
			t.Fatal(err)
		}
		r.shape, r.cluster = s.shape, cluster
		t.Logf("cluster %s was ready in %s", s.shape.name, time.Since(began).Round(100*time.Millisecond))
	}
	bounded, cancel := context.WithTimeout(ctx, cmp.Or(s.timeout, scenarioTimeout))
	defer cancel()
	e := &env{T: t, Cluster: r.cluster, ctx: bounded}
	if fresh && s.shape.install != nil {
		s.shape.install(e)
	}
	var err error
	e.ns, err = e.NewNamespace(e.ctx, s.name)
	e.ok(err)

	e.began = time.Now()
	s.run(e)

	healed := time.Now()
	e.ok(e.Restore(e.ctx))
	if s.shape.settled != nil {
		s.shape.settled(e)
	}
	t.Logf("ran for %s, and settled in %s", healed.Sub(e.began).Round(time.Second), time.Since(healed).Round(time.Second))
	for _, check := range e.finalChecks {
		check()
	}
	if !s.spoils && !t.Failed() {
		e.ok(e.ns.Delete(e.ctx))
	}
	finished = true
}

func (r *runner) discard(t *testing.T) {
	if r.cluster != nil {
		if err := r.cluster.Close(); err != nil {
			t.Error(err)
		}
	}
	*r = runner{}
}
