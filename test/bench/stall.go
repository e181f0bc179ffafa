package main

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/picket-dev/picket/test/lab"
)

// stallKind is something that can stand still.
type stallKind struct {
	name string
	// prepare returns what begins the stall and what ends it.
	prepare func(*lab.Cluster, *lab.Node) (begin, end func() error, err error)
	// unbounded means that no length should fence, so one long stall is tried.
	unbounded bool
}

var stallKinds = []stallKind{
	{name: "agent", prepare: suspend("agent"), unbounded: true},
	{name: "agent and guard", prepare: suspend("guard", "agent")},
	{name: "every link", prepare: func(c *lab.Cluster, n *lab.Node) (begin, end func() error, err error) {
		return func() error { return c.Isolate(n) }, func() error { return c.Heal(n, c.Hosts()...) }, nil
	}},
}

func suspend(subcommands ...string) func(*lab.Cluster, *lab.Node) (begin, end func() error, err error) {
	return func(_ *lab.Cluster, n *lab.Node) (begin, end func() error, err error) {
		var pids []int
		for _, subcommand := range subcommands {
			pid, err := picketPID(n, subcommand)
			if err != nil {
				return nil, nil, err
			}
			pids = append(pids, pid)
		}
		begin = func() (err error) {
			for _, pid := range pids {
				err = errors.Join(err, n.Signal(pid, syscall.SIGSTOP))
			}
			return err
		}
		return begin, func() error {
			for _, pid := range pids {
				_ = n.Signal(pid, syscall.SIGCONT) // A guard kills an agent that hangs.
			}
			return nil
		}, nil
	}
}

func measureStalls(r *run) error { return r.withCluster(lab.Config{Nodes: 7}, runStalls) }

// runStalls tries the kinds at once on a node each, which leaves every jury enough members.
func runStalls(r *run, c *lab.Cluster) error {
	var timing profileTiming
	for i, profile := range []string{"instant", "fast", "default", "relaxed"} {
		ns, err := c.NewNamespace(r.ctx, profile)
		if err != nil {
			return err
		}
		if timing, err = r.useProfile(c, c.Nodes(), profile, timing); err != nil {
			return err
		}
		var group errgroup.Group
		for j, kind := range stallKinds {
			node := c.Nodes()[i%2*len(stallKinds)+j]
			group.Go(func() error {
				writer, err := startTripwire(r.ctx, ns, node)
				if err != nil {
					return err
				}
				return kind.climb(r, c, node, writer, profile, timing)
			})
		}
		if err := group.Wait(); err != nil {
			r.fail(err)
		}
	}
	return nil
}

// climb lengthens the stall until it fences the node.
func (k stallKind) climb(r *run, c *lab.Cluster, n *lab.Node, writer *lab.Workload, profile string, t profileTiming) error {
	var lengths []time.Duration
	for _, beats := range sized(r, []float64{3.2, 2.2, 1.7, 1.2, 0.7, 0}, []float64{4, 0}) {
		lengths = append(lengths, t.Term-time.Duration(beats*float64(t.Heartbeat)))
	}
	if k.unbounded {
		lengths = []time.Duration{sized(r, 4*t.Term, t.Term+t.Margin)}
	}
	for _, length := range lengths {
		took, err := k.stall(r, c, n, length, t)
		// Whatever the stall did to the permit has shown by then.
		if err := errors.Join(err, r.sleep(max(t.Suspect+t.Heartbeat, time.Second))); err != nil {
			return fmt.Errorf("%s, %s: %w", profile, k.name, err)
		}
		last, err := writer.LastRecord()
		if err != nil {
			return err
		}
		if last.By != writer.First || time.Since(last.Time) > max(t.Suspect, time.Second)/2 {
			r.addTime(fmt.Sprintf("%s, %s: fenced by", profile, k.name), seconds, took)
			return nil
		}
		r.set(fmt.Sprintf("%s, %s: survived", profile, k.name), seconds, took.Seconds())
	}
	return nil
}

func (k stallKind) stall(r *run, c *lab.Cluster, n *lab.Node, length time.Duration, t profileTiming) (time.Duration, error) {
	begin, end, err := k.prepare(c, n)
	if err != nil {
		return 0, err
	}
	permit, err := permitEnd(r.ctx, c, n)
	if err != nil {
		return 0, err
	}
	// The permit is shortest just before the next heartbeat leaves. The stall must
	// have begun by then, and beginning it takes a moment.
	lead := t.Heartbeat / 5
	worst := permit.Add(t.Heartbeat - t.Term - lead)
	if time.Now().After(worst) {
		worst = worst.Add(t.Heartbeat)
	}
	if err := errors.Join(r.sleep(time.Until(worst)), begin()); err != nil {
		return 0, errors.Join(err, end())
	}
	began := time.Now()
	err = r.sleep(length)
	took := time.Since(began)
	return took, errors.Join(err, end())
}
