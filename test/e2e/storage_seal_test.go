package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

func init() {
	register(
		scenario{name: "sealed-and-back", shape: five, run: sealedAndBack, soak: true},
		scenario{name: "guard-seals", shape: five, run: guardSeals, soak: true},
	)
}

// A node seals its volumes, and comes back before any controller has revoked it. Every
// page that its pods had written, flushed or not, must then reach the volumes.
func sealedAndBack(e *env) {
	victim, storage := e.node(4), e.storage()
	var specs []lab.Writer
	for name, transport := range map[string]labcsi.Transport{"stalled": labcsi.NBDFuse{}, "replayed": labcsi.Replaying{}} {
		e.ok(storage.Provision(e.ctx, e.ns.Name, labcsi.Volume{Name: name, Transport: transport}))
		specs = append(specs, lab.Writer{Name: name, On: victim, Kind: lab.StatefulSet, Mutate: withVolume(claimed(name), "-data=/data", "-busy=/data")})
	}
	e.kubectl("scale", "deployment/picket-controller", "--replicas=0")
	_, err := e.WaitPods(e.ctx, product.Namespace, product.Controllers, 0)
	e.ok(err)
	writers := e.writers(specs...)
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, writers...))

	e.ok(e.Isolate(victim))
	e.awaitStopped(writers...)
	e.hold(verdictTime)
	e.demandSeals(victim, len(writers))
	written := map[*lab.Workload]int{}
	for _, w := range writers {
		// A writer appends a line to its file before each write to the witness.
		written[w] = len(e.witness(w).Where(func(r witness.Record) bool { return r.By == w.First }))
		if flushed := e.linesOn(storage, w); flushed >= written[w] {
			e.Fatalf("%s has no unflushed line to lose", w.Name)
		}
	}

	e.ok(e.Restore(e.ctx))
	for _, w := range writers {
		e.awaitResumed(w)
		e.ok(e.Client.AppsV1().StatefulSets(e.ns.Name).Delete(e.ctx, w.Name, metav1.DeleteOptions{}))
	}
	for _, w := range writers {
		e.awaitUnstaged(storage, w.Name, victim)
		if kept := e.linesOn(storage, w); kept < written[w] {
			e.Errorf("%s wrote %d lines, and its volume has %d", w.Name, written[w], kept)
		}
		e.ok(storage.Check(e.ctx, w.Name))
	}
	e.kubectl("scale", "deployment/picket-controller", "--replicas=3")
	e.controllerNodes()
}

// linesOn counts the lines that the writer's first process has on its volume, up to the first gap.
func (e *env) linesOn(storage *labcsi.Driver, w *lab.Workload) (count int) {
	e.Helper()
	files, err := storage.Files(e.ctx, w.Name)
	e.ok(err)
	for line := range bytes.Lines(files[w.First.Process]) {
		if string(line) != fmt.Sprintf("%s-%d\n", w.First.Process, count+1) {
			break
		}
		count++
	}
	return count
}

// No agent runs from before the cut until a minute after the heal, so the guard alone seals.
func guardSeals(e *env) {
	m := e.busyVolumes(e.node(5),
		labcsi.Volume{Name: "stalled", Transport: labcsi.NBDFuse{}},
		labcsi.Volume{Name: "replayed", Transport: labcsi.Replaying{}},
	)
	resume := e.suspendAgents(m.victim)
	defer resume()
	e.ok(e.Isolate(m.victim))
	m.awaitSuccessors()
	e.demandSeals(m.victim, len(m.volumes))
	m.heal()
	m.demandUnchanged()
}

// suspendAgents stops the node's agent, and each one that the guard or the kubelet starts
// in its place. It returns the function that lets them go on.
func (e *env) suspendAgents(n *lab.Node) (resume func()) {
	// An agent may end between being listed and being signalled.
	signalAll := func(sig syscall.Signal) {
		for _, agent := range picketsOn(n, "agent") {
			_ = n.Signal(agent.PID, sig)
		}
	}
	e.suspend(n, e.solePicket(n, "agent").PID)
	ctx, cancel := context.WithCancel(e.ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			signalAll(syscall.SIGSTOP)
		}
	})
	return func() {
		cancel()
		watcher.Wait()
		signalAll(syscall.SIGCONT)
	}
}

// listTables prints the nftables tables of a node and of its pods. A pod's namespace may go meanwhile.
const listTables = `nft list tables || exit
for pod in /run/netns/*; do [ ! -e "$pod" ] || nsenter --net="$pod" nft list tables || true; done`

// sealTables returns the seals in every network namespace of the node.
func (e *env) sealTables(n *lab.Node) (seals []string, err error) {
	tables, err := n.Run(e.ctx, "sh", "-c", listTables)
	for name := range strings.FieldsSeq(tables) {
		if strings.HasPrefix(name, "picket-seal-") {
			seals = append(seals, name)
		}
	}
	return seals, err
}

// demandSeals demands that the node has that many volumes sealed.
func (e *env) demandSeals(n *lab.Node, volumes int) {
	e.Helper()
	tables, err := e.sealTables(n)
	e.ok(err)
	if slices.Sort(tables); len(slices.Compact(tables)) != volumes {
		e.Errorf("%s has the seals %v, want %d", n.Name, tables, volumes)
	}
}

// listStoppedClients prints the status file of each stopped process that serves a FUSE filesystem.
const listStoppedClients = `for status in $(grep -ls '^State:.T' /proc/[0-9]*/status); do
  if ls -l "${status%status}fd" | grep -q /dev/fuse; then echo "$status"; fi
done`

// seals objects to any seal on the node, and to any storage client that is still stopped.
func (e *env) seals(n *lab.Node) error {
	if tables, err := e.sealTables(n); err != nil || len(tables) > 0 {
		return errors.Join(fmt.Errorf("it has the seals %v", tables), err)
	}
	if stopped, err := n.Run(e.ctx, "sh", "-c", listStoppedClients); err != nil || stopped != "" {
		return errors.Join(fmt.Errorf("its stopped storage clients are %q", stopped), err)
	}
	return nil
}
