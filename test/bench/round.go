package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

const (
	cutToTaint   = "cut to the NoSchedule taint"
	cutToRelease = "cut to the release"
	cutToWrite   = "cut to the new pod's first write"
	theFloor     = "the floor"
	// roundLimit ends a round that went wrong, so that the others still fit.
	roundLimit = 45 * time.Second
	// fromCache starts a watch at once. With etcd 3.4, one that asks for the latest state
	// times out unless an object of its kind changes.
	fromCache = "0"
)

func readyToClient(kind string) string { return "new pod ready to its answer to a " + kind + " client" }

// failover holds the moments of one round. Pods time their own writes and
// answers, and watches time the rest.
type failover struct {
	cut, taint, lastOld, release, write, ready time.Time
	clients                                    []time.Time
	kinds                                      []string
	floor                                      time.Duration
}

func (o failover) String() string {
	text := fmt.Sprintf("floor %.2f, taint %.2f, release %.2f, write %.2f, ready %.2f", o.floor.Seconds(), o.at(o.taint), o.at(o.release), o.at(o.write), o.at(o.ready))
	for i, kind := range o.kinds {
		text += fmt.Sprintf(", %s %.2f", kind, o.at(o.clients[i]))
	}
	return text
}

// at gives a moment in seconds from the cut.
func (o failover) at(t time.Time) float64 { return t.Sub(o.cut).Seconds() }

func (o failover) report(r *run, name func(string) string) {
	r.add(name(cutToTaint), seconds, o.at(o.taint))
	r.add(name("cut to the old pod's last write"), seconds, o.at(o.lastOld))
	r.add(name(cutToRelease), seconds, o.at(o.release))
	r.add(name(cutToWrite), seconds, o.at(o.write))
	r.addTime(name(theFloor), seconds, o.floor)
	r.add(name("cut to the new pod being ready"), seconds, o.at(o.ready))
	for i, kind := range o.kinds {
		r.addTime(name(readyToClient(kind)), seconds, o.clients[i].Sub(o.ready))
	}
}

// round strikes the writer's node, follows the failover, measures the floor, and heals.
func (f *relay) round(k fault, timing profileTiming) (o failover, err error) {
	victim, err := f.prepare()
	if err != nil {
		return o, err
	}
	ctx, cancel := context.WithTimeout(f.ctx, roundLimit)
	defer cancel()
	old := f.writer.First
	tainted, taintErr := f.watchTaint(ctx, victim, product.Taint)
	released, releaseErr := f.watchWriter(ctx, func(kind watch.EventType, pod *corev1.Pod) bool {
		return kind == watch.Deleted && string(pod.UID) == old.PodUID
	})
	ready, readyErr := f.watchWriter(ctx, func(_ watch.EventType, pod *corev1.Pod) bool {
		return string(pod.UID) != old.PodUID && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
	if err := errors.Join(taintErr, releaseErr, readyErr, k.await(f, victim, timing)); err != nil {
		return o, err
	}

	o.cut = time.Now()
	if err := k.strike(f, victim); err != nil {
		return o, err
	}
	defer func() {
		err = errors.Join(err, f.rejoin(victim, append(f.agents(), f.Servers()...), !o.release.IsZero()))
	}()
	if o.taint, o.release, o.ready = <-tainted, <-released, <-ready; o.taint.IsZero() || o.release.IsZero() || o.ready.IsZero() {
		return o, fmt.Errorf("%s: tainted %t, released %t, replaced %t", victim.Name, !o.taint.IsZero(), !o.release.IsZero(), !o.ready.IsZero())
	}
	for _, client := range f.clients {
		answered, err := awaitNewServer(ctx, client.Workload, old, o.cut)
		if err != nil {
			return o, err
		}
		o.clients, o.kinds = append(o.clients, answered), append(o.kinds, client.kind)
	}
	// This judges the whole log, and so finds a late write of any earlier round too.
	log, err := f.writer.Log()
	if err != nil {
		return o, err
	}
	handover, err := log.Ordered(old)
	if err != nil {
		return o, err
	}
	o.lastOld, o.write = handover.LastOld.Time, handover.FirstNew.Time
	restart, err := f.forceDelete(ctx)
	o.floor = timing.Term + timing.Margin + restart
	return o, err
}

// forceDelete returns the time from deleting a pod by force to its successor's first write.
func (f *relay) forceDelete(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	if err := f.Client.CoreV1().Pods(f.ns.Name).Delete(ctx, f.floor.First.Pod, *metav1.NewDeleteOptions(0)); err != nil {
		return 0, err
	}
	first, err := awaitFirst(ctx, f.floor, began, func(r witness.Record) bool { return r.By.PodUID != f.floor.First.PodUID })
	if err == nil {
		f.floor.First = first.By
	}
	return first.Time.Sub(began), err
}

func awaitNewServer(ctx context.Context, client *lab.Workload, old witness.Identity, since time.Time) (time.Time, error) {
	answer, err := awaitFirst(ctx, client, since, func(r witness.Record) bool { return r.Event == witness.Answer && r.Server.PodUID != old.PodUID })
	return answer.Time, err
}

// awaitFirst finds the first record since a time that matches. It reads the whole
// log only once the newest record does, as that takes CPU from what is measured.
func awaitFirst(ctx context.Context, w *lab.Workload, since time.Time, match func(witness.Record) bool) (witness.Record, error) {
	wanted := func(r witness.Record) bool { return r.Time.After(since) && match(r) }
	if err := lab.Until(ctx, w.Name+" to move on", func() error {
		last, err := w.LastRecord()
		if err == nil && !wanted(last) {
			err = fmt.Errorf("its last record is %+v", last)
		}
		return err
	}); err != nil {
		return witness.Record{}, err
	}
	return w.Await(ctx, "the first such record", wanted)
}

func (f *relay) watchTaint(ctx context.Context, n *lab.Node, key string) (<-chan time.Time, error) {
	return firstEvent(ctx, f.Client.CoreV1().Nodes().Watch, metav1.ListOptions{FieldSelector: "metadata.name=" + n.Name},
		func(_ watch.EventType, node *corev1.Node) bool { return hasTaint(node, key) })
}

func (f *relay) watchWriter(ctx context.Context, match func(watch.EventType, *corev1.Pod) bool) (<-chan time.Time, error) {
	return firstEvent(ctx, f.Client.CoreV1().Pods(f.ns.Name).Watch, metav1.ListOptions{LabelSelector: "app=" + f.writer.Name}, match)
}

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

// firstEvent gives the time at which an event matched, or zero if ctx ended first. A watch
// ends when its apiserver loses etcd, and is then opened anew.
func firstEvent[T any](ctx context.Context, open watchFunc, options metav1.ListOptions, match func(watch.EventType, T) bool) (<-chan time.Time, error) {
	options.ResourceVersion = fromCache
	w, err := open(ctx, options)
	if err != nil {
		return nil, err
	}
	seen := make(chan time.Time, 1)
	go func() {
		defer close(seen)
		for {
			for event := range w.ResultChan() {
				if object, ok := event.Object.(T); ok && match(event.Type, object) {
					seen <- time.Now()
					w.Stop()
					return
				}
			}
			if ctx.Err() != nil || lab.Until(ctx, "a new watch", func() (err error) { w, err = open(ctx, options); return err }) != nil {
				return
			}
		}
	}()
	return seen, nil
}
