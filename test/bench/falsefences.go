package main

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
)

const (
	apiStall, apiStallEvery = 3 * time.Second, 15 * time.Second
	writersStopped          = "Writers that were stopped"
)

// ordeal is a cluster under strain, and what has come of that so far.
type ordeal struct {
	*run
	*lab.Cluster
	writers []*lab.Workload
	began   time.Time
	// least is the shortest permit seen, and unarmed counts the looks that found none.
	least          time.Duration
	looks, unarmed int
}

func measureFalseFences(r *run) error { return r.withCluster(lab.Config{Nodes: 5}, runOrdeal) }

func runOrdeal(r *run, c *lab.Cluster) error {
	timing, err := r.useProfile(c, c.Nodes(), "default", profileTiming{})
	if err != nil {
		return err
	}
	ns, err := c.NewNamespace(r.ctx, "ordeal")
	if err != nil {
		return err
	}
	o := &ordeal{run: r, Cluster: c, least: timing.Term}
	for _, n := range c.Nodes() {
		w, err := startTripwire(r.ctx, ns, n)
		if err != nil {
			return err
		}
		o.writers = append(o.writers, w)
	}
	for _, n := range c.Hosts() {
		stop, err := burn(n, runtime.NumCPU())
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := c.SetLoss(5); err != nil {
		return err
	}
	r.atMost("Events: Fenced", 0)
	r.atMost(writersStopped, 0)
	o.began = time.Now()
	for cycle := 1; time.Since(o.began) < sized(r, 30*time.Minute, apiStallEvery); cycle++ {
		err := o.cycle()
		if r.ctx.Err() != nil {
			return err
		}
		if err != nil {
			r.fail(err)
		}
		o.tally(cycle)
	}
	return nil
}

func (o *ordeal) cycle() error {
	server := o.Node(lab.ControlPlane)
	pid := server.PID(lab.APIServer)
	if err := server.Signal(pid, syscall.SIGSTOP); err != nil {
		return errors.Join(err, o.sleep(apiStallEvery))
	}
	resumed := make(chan error, 1)
	time.AfterFunc(apiStall, func() { resumed <- server.Signal(pid, syscall.SIGCONT) })
	for end := time.Now().Add(apiStallEvery); time.Now().Before(end) && o.sleep(time.Second) == nil; {
		for _, n := range o.Nodes() {
			o.look(n)
		}
	}
	return errors.Join(<-resumed, o.ctx.Err())
}

// look also shows that the node is armed: one that is not could never fence.
func (o *ordeal) look(n *lab.Node) {
	asked := time.Now()
	end, err := permitEnd(o.ctx, o.Cluster, n)
	if o.looks++; err != nil {
		o.unarmed++
		o.logf("%v", err)
		return
	}
	o.least = min(o.least, end.Sub(asked))
}

func (o *ordeal) tally(cycles int) {
	o.set("Minutes under strain", count, time.Since(o.began).Minutes())
	o.set("Stalls of the apiserver", count, float64(cycles))
	stopped := 0
	for _, w := range o.writers {
		if last, err := w.LastRecord(); err != nil || last.By != w.First || time.Since(last.Time) > 5*time.Second {
			stopped++
		}
	}
	o.set(writersStopped, count, float64(stopped))
	for _, reason := range []string{"Fenced", "Partitioned", "Disarmed"} {
		events, err := o.Client.CoreV1().Events(metav1.NamespaceAll).List(o.ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err != nil {
			o.fail(fmt.Errorf("count Events: %w", err))
			continue
		}
		since := 0
		for _, e := range events.Items {
			if e.CreationTimestamp.After(o.began.Add(-time.Second)) {
				since++
			}
		}
		o.set("Events: "+reason, count, float64(since))
	}
	o.set("Least permit left", seconds, o.least.Seconds())
	o.set("Looks at a permit", count, float64(o.looks))
	o.set("Looks that found none", count, float64(o.unarmed))
}
