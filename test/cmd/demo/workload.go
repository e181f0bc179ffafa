package main

import (
	"context"
	"fmt"
	"time"

	"github.com/picket-dev/picket/test/lab"
)

// workload is what fails over.
type workload interface {
	// start starts it on the node, and returns the writer in its pod.
	start(ctx context.Context, c *lab.Cluster, ns *lab.Namespace, on *lab.Node) (*lab.Workload, error)
	// recovery is the moment at which it works again on another node.
	recovery() moment
	// conclude judges the failover after the heal, and prints what it found.
	conclude(ctx context.Context, cut time.Time) error
	// close frees what start took outside the cluster, even if that failed or never ran.
	close() error
}

var workloads = map[string]workload{"writer": &plainWriter{}, "postgres": &database{}}

// plainWriter is a pod with no volume, which only writes to the witness.
type plainWriter struct{ *lab.Workload }

func (w *plainWriter) start(ctx context.Context, _ *lab.Cluster, ns *lab.Namespace, on *lab.Node) (*lab.Workload, error) {
	err := stage("Starting a StatefulSet that writes every 50 ms, on "+on.Name, func() (err error) {
		w.Workload, err = ns.StartWriter(ctx, lab.Writer{Name: "writer", Kind: lab.StatefulSet, On: on})
		return err
	})
	return w.Workload, err
}

func (w *plainWriter) recovery() moment {
	return moment{"write", func(context.Context) (string, error) {
		log, err := w.Log()
		if last, _ := log.Last(); err == nil && last.By.PodUID != w.First.PodUID {
			return "the new " + last.By.Pod + " writes on " + last.By.Node, nil
		}
		return "", err
	}}
}

func (w *plainWriter) conclude(_ context.Context, cut time.Time) error {
	log, err := w.Log()
	if err != nil {
		return err
	}
	handover, err := log.Ordered(w.First)
	if err != nil {
		return err
	}
	fmt.Printf("The old pod's last write came %.1f s after the cut, and the new pod's first %.1f s after it.\n",
		handover.LastOld.Time.Sub(cut).Seconds(), handover.FirstNew.Time.Sub(cut).Seconds())
	fmt.Printf("Gap: %.1f s. Of %d writes, none overlapped.\n", handover.Gap().Seconds(), len(log))
	return nil
}

func (*plainWriter) close() error { return nil }
