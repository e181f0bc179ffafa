package main

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

const (
	stopByPicket     = "Permit's end to the last write"
	stopByContainerd = "First kill through containerd's API to the last write"
)

// The kubelet's back-off doubles with each round, which is what limits them. A fence
// freezes the pods, and they restart if the node was revoked before the heal.
func measureStop(r *run, c *crowd) error {
	r.atMost(stopByPicket, 100)
	r.compare(stopByPicket, stopByContainerd)
	began := time.Now()
	rounds := []func(*run, *crowd) error{killThroughContainerd, fenceFullNode}
	if !r.quick {
		rounds = append(rounds, fenceFullNode, fenceFullNode)
	}
	for i, round := range rounds {
		if i > 2 && time.Since(began) > 85*time.Second {
			break
		}
		if err := c.awaitWriting(r); err != nil {
			return err
		}
		stop, err := burn(c.full, 2*runtime.NumCPU())
		if err != nil {
			return err
		}
		err = round(r, c)
		if stop(); err != nil {
			r.fail(err)
		}
	}
	return nil
}

func (c *crowd) awaitWriting(r *run) error {
	since := time.Now()
	for _, w := range c.writers {
		if err := lab.Until(r.ctx, w.Name+" to write", func() error {
			last, err := w.LastRecord()
			if err == nil && last.Time.Before(since) {
				err = fmt.Errorf("it last did at %s", last.Time)
			}
			w.First = last.By
			return err
		}); err != nil {
			return err
		}
	}
	r.logf("all write")
	_, err := awaitArmed(r.ctx, c.Cluster, c.full, fullJury(c.Nodes()), anyTiming)
	return err
}

// lastWrite returns the last write of the processes that awaitWriting found.
func (c *crowd) lastWrite(order time.Time) (last time.Time, err error) {
	for _, w := range c.writers {
		record, err := w.LastRecord()
		if err == nil && record.By != w.First {
			var log witness.Log
			log, err = w.Log()
			record, _ = log.Where(func(r witness.Record) bool { return r.By == w.First }).Last()
		}
		switch {
		case err != nil:
			return last, err
		case time.Since(record.Time) < time.Second:
			return last, fmt.Errorf("%s has not stopped", w.Name)
		case order.Sub(record.Time) > time.Second:
			return last, fmt.Errorf("%s had stopped writing %s before", w.Name, order.Sub(record.Time))
		case record.Time.After(last):
			last = record.Time
		}
	}
	return last, nil
}

func (c *crowd) recordStop(r *run, name string, order time.Time) error {
	if err := r.sleep(2 * time.Second); err != nil {
		return err
	}
	last, err := c.lastWrite(order)
	if err == nil {
		// No pod may have been due to write between the order and its stop.
		r.addTime(name, milliseconds, max(last.Sub(order), 0))
		r.logf("%s: %s", name, last.Sub(order))
	}
	return err
}

func fenceFullNode(r *run, c *crowd) (err error) {
	defer func() {
		err = errors.Join(err, c.HealAll())
		c.full.Reconnect()
	}()
	if err := errors.Join(c.Isolate(c.full), r.sleep(time.Second)); err != nil {
		return err
	}
	// Each answer errs early, so the latest is the best.
	var end time.Time
	var errs []error
	for range 8 {
		answer, err := permitEnd(r.ctx, c.Cluster, c.full)
		if errs = append(errs, err); err == nil && answer.After(end) {
			end = answer
		}
	}
	if end.IsZero() {
		return errors.Join(errs...)
	}
	return errors.Join(r.sleep(time.Until(end)), c.recordStop(r, stopByPicket, end))
}

// killThroughContainerd knows its containers beforehand, and asks for all at once.
func killThroughContainerd(r *run, c *crowd) error {
	var ids []string
	if err := lab.Until(r.ctx, "the writers' container IDs", func() error {
		pods, err := c.Client.CoreV1().Pods(c.writers[0].Namespace).List(r.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + c.full.Name})
		if err != nil {
			return err
		}
		ids = nil
		for _, pod := range pods.Items {
			statuses := pod.Status.ContainerStatuses
			if len(statuses) == 0 || statuses[0].State.Running == nil {
				return fmt.Errorf("%s has none", pod.Name)
			}
			ids = append(ids, statuses[0].ContainerID[len("containerd://"):])
		}
		return nil
	}); err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+c.full.Path("/run/containerd/containerd.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, service := metadata.AppendToOutgoingContext(r.ctx, "containerd-namespace", "k8s.io"), tasks.NewTasksClient(conn)
	if _, err := service.Get(ctx, &tasks.GetRequest{ContainerID: ids[0]}); err != nil {
		return err
	}
	order := time.Now()
	var group errgroup.Group
	for _, id := range ids {
		group.Go(func() error {
			_, err := service.Kill(ctx, &tasks.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL)})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return c.recordStop(r, stopByContainerd, order)
}
