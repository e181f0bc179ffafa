package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// Labels that say where pods may go.
const (
	writerLabel = "bench/writer"
	plainLabel  = "bench/plain"
)

// relay is a writer that is driven from one victim to the next, and its clients.
type relay struct {
	*run
	*lab.Cluster
	ns *lab.Namespace
	// home holds the clients, and is never cut off.
	home *lab.Node
	// victims are in the order in which they last had the writer.
	victims []*lab.Node

	writer, floor *lab.Workload
	clients       []relayClient
	// started counts the clients there have been.
	started   int
	noClients bool
}

type relayClient struct {
	kind string
	*lab.Workload
}

func newRelay(r *run, c *lab.Cluster, home *lab.Node, victims []*lab.Node) (f *relay, err error) {
	f = &relay{run: r, Cluster: c, home: home, victims: slices.Clone(victims)}
	f.ns, err = c.NewNamespace(r.ctx, "failover")
	return f, err
}

func measureFailover(r *run) error {
	// Eight victims take turns, so that none has to sit out its hold-down.
	return r.withCluster(lab.Config{Nodes: 2 + sized(r, 8, 5)}, func(r *run, c *lab.Cluster) error {
		f, err := newRelay(r, c, c.Nodes()[1], c.Nodes()[2:])
		if err != nil {
			return err
		}
		// This node is cut off before picket comes, and so never gets an agent.
		awaitPlain, err := f.startPlain(f.Nodes()[0])
		if err != nil {
			return err
		}
		for _, figure := range []string{cutToWrite, cutToTaint} {
			r.compare("default: "+figure, "plain: "+figure)
		}
		timing, err := f.install("default")
		if err != nil {
			return err
		}
		r.atMost("default: "+cutToTaint, 2)
		if done := f.series(series{name: "default", fault: everyLink, aboveFloor: 0.3}, timing); len(done) > 0 {
			if err := drawTimeline(r, done); err != nil {
				r.fail(err)
			}
		}
		return awaitPlain()
	})
}

// measureFastFailover has few nodes, since the heartbeats of ten would take a third of the machine.
func measureFastFailover(r *run) error {
	return r.withCluster(lab.Config{Nodes: 5}, func(r *run, c *lab.Cluster) error {
		f, err := newRelay(r, c, c.Nodes()[0], c.Nodes()[1:])
		if err != nil {
			return err
		}
		timing, err := f.install("instant")
		if err != nil {
			return err
		}
		r.atMost("instant: "+cutToRelease, 1)
		f.series(series{name: "instant", fault: everyLink.whenSettled(), target: 2}, timing)
		if timing, err = r.useProfile(c, f.agents(), "fast", timing); err == nil {
			f.series(series{name: "fast", fault: everyLink.whenSettled(), aboveFloor: 0.5}, timing)
		}
		return err
	})
}

// install starts the workloads, and then picket.
func (f *relay) install(profile string) (profileTiming, error) {
	if err := f.start(); err != nil {
		return profileTiming{}, err
	}
	return f.installPicket(profile)
}

func (f *relay) installPicket(profile string) (t profileTiming, err error) {
	// One replica of the controller goes where it is never cut off. The others follow.
	if err := errors.Join(f.cordon(true, f.victims...), product.Install(f.ctx, f.Cluster, profile)); err != nil {
		return t, err
	}
	if err := lab.Until(f.ctx, "a replica on "+f.home.Name, func() error {
		_, err := picketPID(f.home, "controller")
		return err
	}); err != nil {
		return t, err
	}
	if err := f.cordon(false, f.victims...); err != nil {
		return t, err
	}
	return f.awaitProfile(f.Cluster, f.agents(), profile, profileTiming{})
}

func (f *relay) agents() []*lab.Node { return append(slices.Clone(f.victims), f.home) }

func (f *relay) start() (err error) {
	if err := f.label(f.victims[0], writerLabel, true); err != nil {
		return err
	}
	if f.writer, err = f.ns.StartWriter(f.ctx, lab.Writer{Name: "writer", Kind: lab.StatefulSet, Mutate: onlyOn(writerLabel, "true")}); err != nil {
		return err
	}
	if f.floor, err = f.ns.StartWriter(f.ctx, lab.Writer{Name: "floor", Kind: lab.StatefulSet, Mutate: func(pod *corev1.PodTemplateSpec) {
		onlyOn(corev1.LabelHostname, f.home.Name)(pod)
		// The old pod then ends after the new one has started, and takes no CPU from it.
		pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "-ignore-term")
		pod.Spec.TerminationGracePeriodSeconds = new(int64(2))
	}}); err != nil {
		return err
	}
	return f.renewClients()
}

func (f *relay) renewClients() error {
	if f.noClients {
		return nil
	}
	clients, err := f.startClients(f.writer)
	if err == nil {
		f.clients = clients
	}
	return err
}

func (f *relay) startClients(of *lab.Workload) ([]relayClient, error) {
	clients := []relayClient{{kind: "sending"}, {kind: "blocked"}}
	for i, client := range clients {
		f.started++
		w, err := f.ns.StartClient(f.ctx, lab.Client{Name: fmt.Sprint(of.Name, "-", client.kind, "-", f.started), On: f.home, Of: of, Blocked: client.kind == "blocked"})
		if err != nil {
			return nil, err
		}
		clients[i].Workload = w
	}
	return clients, nil
}

// series is the rounds of one fault. Its target is in seconds, from the cut or above the floor.
type series struct {
	name string
	fault
	target, aboveFloor float64
}

// series goes on after a round that fails, but not after four.
func (f *relay) series(s series, timing profileTiming) (done []failover) {
	name := func(what string) string { return s.name + ": " + what }
	f.compare(name(cutToWrite), name(theFloor))
	for _, client := range f.clients {
		f.atMost(name(readyToClient(client.kind)), 1)
	}
	for failures := 0; len(done) < sized(f.run, 10, 2); {
		one, err := f.round(s.fault, timing)
		if err == nil {
			done = append(done, one)
			one.report(f.run, name)
			f.logf("%s %d: %s", s.name, len(done), one)
			continue
		}
		f.fail(fmt.Errorf("a round of %q: %w", s.name, err))
		if failures++; failures == 4 || f.ctx.Err() != nil {
			break
		}
		// A client that the round has left behind would fail all later ones.
		if err := f.renewClients(); err != nil {
			f.fail(err)
		}
	}
	f.atMost(name(cutToWrite), cmp.Or(s.target, f.spread(name(theFloor)).Median+s.aboveFloor))
	return done
}

// prepare finds the writer's node, and opens one other to its replacement.
func (f *relay) prepare() (victim *lab.Node, err error) {
	if err := lab.Until(f.ctx, "the writer to write", func() error {
		last, err := f.writer.LastRecord()
		if err == nil && time.Since(last.Time) > time.Second {
			err = fmt.Errorf("it last did at %s", last.Time)
		}
		f.writer.First, victim = last.By, f.Node(last.By.Node)
		return err
	}); err != nil {
		return nil, err
	}
	// It takes a while to seat the nodes again that have just come back.
	if _, err := awaitArmed(f.ctx, f.Cluster, victim, min(fullJury(f.agents()), 4), anyTiming); err != nil {
		return nil, err
	}
	f.victims = append(slices.DeleteFunc(f.victims, func(n *lab.Node) bool { return n == victim }), victim)
	next, err := f.awaitReadmitted()
	if err != nil {
		return nil, err
	}
	return victim, errors.Join(f.label(victim, writerLabel, false), f.label(next, writerLabel, true))
}

// awaitReadmitted returns the first victim without a taint, other than the last.
func (f *relay) awaitReadmitted() (next *lab.Node, err error) {
	err = lab.Until(f.ctx, "a node to be readmitted", func() error {
		for _, next = range f.victims[:len(f.victims)-1] {
			node, err := f.Client.CoreV1().Nodes().Get(f.ctx, next.Name, metav1.GetOptions{})
			if err != nil || !hasTaint(node, product.Taint) {
				return err
			}
		}
		return errors.New("all are tainted")
	})
	return next, err
}

// rejoin mends the victim's links to these hosts.
func (f *relay) rejoin(victim *lab.Node, hosts []*lab.Node, released bool) error {
	err := f.Heal(victim, hosts...)
	victim.Reconnect()
	// Its back-off grows with each cut, and would delay a later round's new pod. But a
	// kubelet that starts would evict a writer that is still there, for the node's label.
	if released {
		err = errors.Join(err, victim.Restart(lab.Kubelet))
	}
	return err
}

func (f *relay) label(n *lab.Node, key string, value bool) error {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "%t"}}}`, key, value)
	_, err := f.Client.CoreV1().Nodes().Patch(f.ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (f *relay) cordon(on bool, nodes ...*lab.Node) (err error) {
	patch := fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, on)
	for _, n := range nodes {
		_, patchErr := f.Client.CoreV1().Nodes().Patch(f.ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		err = errors.Join(err, patchErr)
	}
	return err
}

func onlyOn(key, value string) func(*corev1.PodTemplateSpec) {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector = map[string]string{key: value} }
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key && t.Effect == corev1.TaintEffectNoSchedule })
}
