package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	apiStall, apiStallEvery = 3 * time.Second, 15 * time.Second
	// A machine with the relaxed profile is also paused, as for a snapshot, in every so many of those cycles.
	machinePause, pauseEvery = 20 * time.Second, 8
)

// ordealProfiles are dealt out to the nodes. With seven, each has all others in its jury.
var ordealProfiles = []string{"default", "default", "fast", "fast", "instant", "instant", "relaxed"}

// ordeal is a cluster under strain, and what has come of that so far.
type ordeal struct {
	*run
	*lab.Cluster
	subjects []*subject
	began    time.Time
}

// subject is one node of an ordeal.
type subject struct {
	*lab.Node
	profile string
	writer  *lab.Workload
	// least is the shortest permit seen, and unarmed counts the looks that found none.
	least          time.Duration
	looks, unarmed int
	// awake is nil unless the machine is paused.
	awake chan error
}

func measureFalseFences(r *run) error {
	return r.withCluster(lab.Config{Nodes: len(ordealProfiles)}, runOrdeal)
}

func runOrdeal(r *run, c *lab.Cluster) error {
	o := &ordeal{run: r, Cluster: c}
	if err := o.start(); err != nil {
		return err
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
	o.began = time.Now()
	for cycle := 1; time.Since(o.began) < sized(r, 30*time.Minute, 3*apiStallEvery); cycle++ {
		var err error
		if cycle%pauseEvery == 1 {
			err = o.pause()
		}
		if err = errors.Join(err, o.cycle()); r.ctx.Err() != nil {
			return err
		}
		if err != nil {
			r.fail(err)
		}
		o.tally(cycle)
	}
	return nil
}

func (o *ordeal) start() error {
	profiles := map[string]string{}
	for i, n := range o.Nodes() {
		profiles[n.Name] = ordealProfiles[i]
		o.subjects = append(o.subjects, &subject{Node: n, profile: ordealProfiles[i]})
	}
	if err := product.InstallMixed(o.ctx, o.Cluster, profiles); err != nil {
		return err
	}
	ns, err := o.NewNamespace(o.ctx, "ordeal")
	if err != nil {
		return err
	}
	for _, s := range o.subjects {
		timing, err := awaitArmed(o.ctx, o.Cluster, s.Node, fullJury(o.Nodes()), anyTiming)
		if err != nil {
			return err
		}
		// It has an owner, and so would be released.
		if s.writer, err = ns.StartWriter(o.ctx, lab.Writer{Name: "writer-" + s.Name, Kind: lab.StatefulSet, On: s.Node}); err != nil {
			return err
		}
		s.least = timing.Term
		o.set(s.profile+": term", seconds, timing.Term.Seconds())
	}
	for _, profile := range slices.Compact(slices.Clone(ordealProfiles)) {
		o.atMost(profile+": pods killed", 0)
	}
	return nil
}

func (o *ordeal) pause() error {
	s := o.subjects[slices.Index(ordealProfiles, "relaxed")]
	wake, err := s.Pause()
	if err == nil {
		awake := make(chan error, 1)
		s.awake = awake
		time.AfterFunc(machinePause, func() { awake <- wake() })
	}
	return err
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
		for _, s := range o.subjects {
			o.look(s)
		}
	}
	return errors.Join(<-resumed, o.ctx.Err())
}

// look also shows that the node is armed: one that is not could never fence.
func (o *ordeal) look(s *subject) {
	if s.awake != nil {
		if len(s.awake) == 0 {
			return
		}
		if err := <-s.awake; err != nil {
			o.fail(err)
		}
		s.awake = nil
	}
	asked := time.Now()
	end, err := permitEnd(o.ctx, o.Cluster, s.Node)
	if s.looks++; err != nil {
		s.unarmed++
		o.logf("%v", err)
		return
	}
	s.least = min(s.least, end.Sub(asked))
}

func (o *ordeal) tally(cycles int) {
	o.set("Minutes under strain", count, time.Since(o.began).Minutes())
	o.set("Stalls of the apiserver", count, float64(cycles))
	var events []corev1.Event
	reasons := []string{"Fenced", "Partitioned", "Disarmed"}
	for _, reason := range reasons {
		list, err := o.Client.CoreV1().Events(metav1.NamespaceAll).List(o.ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err != nil {
			o.fail(fmt.Errorf("count Events: %w", err))
			return
		}
		events = append(events, slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return e.CreationTimestamp.Time.Before(o.began.Add(-time.Second)) })...)
	}
	for _, profile := range slices.Compact(slices.Clone(ordealProfiles)) {
		var killed, looks, unarmed float64
		told, least := map[string]float64{}, time.Hour
		for _, s := range o.subjects {
			if s.profile != profile {
				continue
			}
			if last, err := s.writer.LastRecord(); err != nil || last.By != s.writer.First || time.Since(last.Time) > machinePause+5*time.Second {
				killed++
			}
			for _, e := range events {
				if e.InvolvedObject.Name == s.Name {
					told[e.Reason] += float64(max(e.Count, 1))
				}
			}
			looks, unarmed, least = looks+float64(s.looks), unarmed+float64(s.unarmed), min(least, s.least)
		}
		o.set(profile+": pods killed", count, killed)
		for _, reason := range reasons {
			o.set(profile+": Events "+reason, count, told[reason])
		}
		o.set(profile+": least permit left", seconds, least.Seconds())
		o.set(profile+": looks at a permit", count, looks)
		o.set(profile+": looks that found none", count, unarmed)
	}
}
