package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// maxSilence is how long an untouched writer may go without writing. It is
// under the shortest term, and far over what a busy machine delays a process by.
const maxSilence = 1500 * time.Millisecond

// env is what a scenario works with. Its helpers end the scenario on an error.
type env struct {
	*testing.T
	*lab.Cluster
	ctx context.Context
	ns  *lab.Namespace
	// began is when the scenario did, on a cluster that was ready.
	began time.Time
	// finalChecks run after the heal, once the cluster has settled.
	finalChecks []func()
}

func (e *env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// node returns node-i.
func (e *env) node(i int) *lab.Node {
	e.Helper()
	n := e.Node(fmt.Sprintf("node-%d", i))
	if n == nil {
		e.Fatalf("there is no node-%d", i)
	}
	return n
}

func (e *env) writer(spec lab.Writer) *lab.Workload {
	e.Helper()
	w, err := e.ns.StartWriter(e.ctx, spec)
	e.ok(err)
	return w
}

// writers starts several writers at once.
func (e *env) writers(specs ...lab.Writer) []*lab.Workload {
	e.Helper()
	started := make([]*lab.Workload, len(specs))
	var group errgroup.Group
	for i, spec := range specs {
		group.Go(func() (err error) {
			started[i], err = e.ns.StartWriter(e.ctx, spec)
			return err
		})
	}
	e.ok(group.Wait())
	return started
}

func (e *env) client(spec lab.Client) *lab.Workload {
	e.Helper()
	w, err := e.ns.StartClient(e.ctx, spec)
	e.ok(err)
	return w
}

func (e *env) witness(w *lab.Workload) witness.Log {
	e.Helper()
	log, err := w.Log()
	e.ok(err)
	return log
}

func (e *env) until(what string, check func() error) {
	e.Helper()
	e.ok(lab.Until(e.ctx, what, check))
}

// hold lets a fault last, for scenarios that show that something does not happen.
func (e *env) hold(d time.Duration) {
	e.Helper()
	select {
	case <-time.After(d):
	case <-e.ctx.Done():
		e.Fatal(e.ctx.Err())
	}
}

// ordered waits for the writer to move, and demands that the move was ordered,
// now and again after the heal.
func (e *env) ordered(w *lab.Workload) witness.Handover {
	e.Helper()
	_, err := w.AwaitReplacement(e.ctx)
	e.ok(err)
	check := func() witness.Handover {
		e.Helper()
		handover, err := e.witness(w).Ordered(w.First)
		e.ok(err)
		return handover
	}
	e.finalChecks = append(e.finalChecks, func() { check() })
	handover := check()
	e.Logf("%s moved from %s to %s, with a gap of %s", w.Name, w.First.Node, handover.FirstNew.By.Node, handover.Gap().Round(time.Millisecond))
	return handover
}

// untouched demands that the writers neither restart nor pause, from now until
// after the heal. Call it before the fault.
func (e *env) untouched(writers ...*lab.Workload) {
	from := time.Now()
	e.finalChecks = append(e.finalChecks, func() {
		to := time.Now()
		for _, w := range writers {
			if err := e.witness(w).Untouched(from, to, maxSilence); err != nil {
				e.Errorf("%s was touched: %v", w.Name, err)
			}
		}
	})
}
