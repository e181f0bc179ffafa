package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	healToAnswer = "heal to the first answer"
	// A blackout outlasts the default profile's term and margin. The spread varies
	// the heal's phase among the agents' heartbeats and retries.
	shortestBlackout, blackoutSpread = 7500 * time.Millisecond, time.Second
	// dialLead is how long before the heal the client begins, which shows that the cut holds.
	dialLead = 300 * time.Millisecond
)

// outage is a cluster with a writer on each node, all of whose links are cut again and again.
type outage struct {
	*run
	*lab.Cluster
	writers []*lab.Workload
	// armed says that picket is installed.
	armed bool
}

func measureBlackout(r *run) error {
	return r.withCluster(lab.Config{Nodes: 5, EagerKubelets: true}, runBlackouts)
}

// runBlackouts measures the same pods first without picket and then with it.
func runBlackouts(r *run, c *lab.Cluster) error {
	r.atMost("default: "+healToAnswer, 2)
	r.compare("default: "+healToAnswer, "plain: "+healToAnswer)
	ns, err := c.NewNamespace(r.ctx, "blackout")
	if err != nil {
		return err
	}
	o := &outage{run: r, Cluster: c}
	for _, n := range c.Nodes() {
		w, err := ns.StartWriter(r.ctx, lab.Writer{Name: "on-" + n.Name, On: n})
		if err != nil {
			return err
		}
		o.writers = append(o.writers, w)
	}
	if err := o.series("plain"); err != nil {
		return err
	}
	if _, err := r.useProfile(c, c.Nodes(), "default", profileTiming{}); err != nil {
		return err
	}
	o.armed = true
	return o.series("default")
}

func (o *outage) series(name string) error {
	for i := range sized(o.run, 10, 2) {
		// Each node's pod takes its turn, and the client is on the next node.
		nodes := o.Nodes()
		took, err := o.round(o.writers[i%len(nodes)], nodes[(i+1)%len(nodes)])
		if err != nil {
			return fmt.Errorf("%s, round %d: %w", name, i+1, err)
		}
		o.addTime(name+": "+healToAnswer, seconds, took)
		o.logf("%s %d: %s", name, i+1, took.Round(time.Millisecond))
	}
	return nil
}

// round returns the time from the heal to the server's first answer. That includes the
// lab's own time to restore the links, which is the same with picket and without.
func (o *outage) round(server *lab.Workload, client *lab.Node) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(o.ctx, time.Minute)
	defer cancel()
	if first := <-dialUntilAnswered(ctx, client, server.Service); first.err != nil {
		return 0, fmt.Errorf("before the blackout: %w", first.err)
	}
	if err := errors.Join(o.sleep(rand.N(blackoutSpread)), o.Isolate(o.Hosts()...), o.sleep(shortestBlackout+rand.N(blackoutSpread)-dialLead)); err != nil {
		return 0, err
	}
	answered := dialUntilAnswered(ctx, client, server.Service)
	if err := o.sleep(dialLead); err != nil {
		return 0, err
	}
	last, err := server.LastRecord()
	if err != nil {
		return 0, err
	}
	if paused := time.Since(last.Time) > time.Second; paused != o.armed {
		return 0, fmt.Errorf("%s is paused: %t, want %t", server.Name, paused, o.armed)
	}
	healed := time.Now()
	if err := o.HealAll(); err != nil {
		return 0, err
	}
	first := <-answered
	switch {
	case first.err != nil:
		return 0, first.err
	case first.at.Before(healed):
		return 0, fmt.Errorf("%s answered during the blackout", first.by)
	case first.by != server.First:
		return 0, fmt.Errorf("a process was lost: %s answered in the place of %s", first.by, server.First)
	}
	return first.at.Sub(healed), o.awaitCalm(ctx)
}

// awaitCalm waits until every pod writes in its first process, and every node has
// written its Leases, so that one blackout does not run into the next.
func (o *outage) awaitCalm(ctx context.Context) error {
	since := time.Now()
	for _, w := range o.writers {
		if err := lab.Until(ctx, w.Name+" to write", func() error {
			last, err := w.LastRecord()
			switch {
			case err != nil:
				return err
			case last.By != w.First:
				return lab.Fatal(fmt.Errorf("a process was lost: %s took over from %s", last.By, w.First))
			case last.Time.Before(since):
				return fmt.Errorf("it last did at %s", last.Time)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	// The pods came back unaided. This only spares the next round the wait for TCP's back-off.
	for _, n := range o.Nodes() {
		n.Reconnect()
	}
	for _, n := range o.Nodes() {
		err := o.awaitRenewal(ctx, corev1.NamespaceNodeLease, n, since)
		if err == nil && o.armed {
			if err = o.awaitRenewal(ctx, product.Namespace, n, since); err == nil {
				_, err = awaitArmed(ctx, o.Cluster, n, fullJury(o.Nodes()), anyTiming)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *outage) awaitRenewal(ctx context.Context, namespace string, n *lab.Node, since time.Time) error {
	return lab.Until(ctx, n.Name+" to renew its Lease in "+namespace, func() error {
		lease, err := o.Client.CoordinationV1().Leases(namespace).Get(ctx, n.Name, metav1.GetOptions{})
		if err == nil && (lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(since)) {
			err = fmt.Errorf("it last did at %v", lease.Spec.RenewTime)
		}
		return err
	})
}
