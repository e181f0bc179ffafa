package e2e

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// Two pods' volumes become ready only once their nodes have been fenced. The start of the one
// that is to be killed fails, and that of the one that is to be paused waits in the freezer.
func lateStarter(e *env) {
	storage := e.storage()
	killed := e.lateWriter(storage, lab.Writer{Name: "killed", On: e.node(4), Labels: mode("fence")})
	paused := e.lateWriter(storage, lab.Writer{Name: "paused", On: e.node(2)})
	neverRan := func() {
		for _, w := range []lateWriter{killed, paused} {
			if writes := e.witness(w.Workload).Where(func(r witness.Record) bool { return r.By.PodUID == w.First.PodUID }); len(writes) > 0 {
				e.Fatalf("%s ran", writes[0].By)
			}
		}
	}

	e.ok(e.Isolate(killed.node, paused.node))
	for _, w := range []lateWriter{killed, paused} {
		_, err := w.AwaitReplacement(e.ctx)
		e.ok(err)
		w.mount.End()
		e.awaitInFile(w.node, "/var/log/containerd.log", w.First.PodUID)
	}
	e.hold(time.Second)
	neverRan()
	e.awaitRetries(killed.node, killed.Workload, 1)
	e.finally(neverRan)
}

// lateWriter is a writer whose kubelet waits for its volume.
type lateWriter struct {
	*lab.Workload
	node  *lab.Node
	mount *labcsi.Stall
}

func (e *env) lateWriter(storage *labcsi.Driver, spec lab.Writer) lateWriter {
	e.Helper()
	mount := storage.Stall(spec.On, labcsi.Publish)
	spec.Mutate = withVolume(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: labcsi.Name, ReadOnly: new(true)}})
	writer, err := e.ns.CreateWriter(e.ctx, spec)
	e.ok(err)
	e.ok(mount.Await(e.ctx))
	pods, err := e.Client.CoreV1().Pods(e.ns.Name).List(e.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + spec.On.Name})
	e.ok(err)
	writer.First.PodUID = string(pods.Items[0].UID)
	return lateWriter{writer, spec.On, mount}
}

// A writer with unflushed pages is cut and replaced, and then its node heals. A pod that
// shares its volume with an exempt one cannot be fenced, and runs on.
func dirtyVolume(e *env) {
	victim, storage := e.node(1), e.storage()
	const own, shared, hostDisk = "own", "shared", "/run/host-disk"
	e.ok(storage.Provision(e.ctx, e.ns.Name, labcsi.Volume{Name: own}))
	e.ok(storage.Provision(e.ctx, e.ns.Name, labcsi.Volume{Name: shared}))
	e.ok(storage.MountOnHost(e.ctx, victim, labcsi.Volume{Name: "host"}, hostDisk))
	w := e.writers(
		lab.Writer{Name: "database", On: victim, Kind: lab.StatefulSet, Mutate: withVolume(claimed(own), "-data=/data")},
		lab.Writer{Name: "exempt", On: victim, Labels: mode("exempt"), Mutate: withVolume(claimed(shared), "-data=/data")},
		lab.Writer{Name: "sharer", On: victim, Mutate: withVolume(claimed(shared), "-data=/data")},
		lab.Writer{Name: "host-path", On: victim, Mutate: withVolume(hostFolder(hostDisk), "-data=/data")},
	)
	database, exempt, sharer, hostPath := w[0], w[1], w[2], w[3]
	// A writer ends when its volume fails a write.
	e.untouched(exempt, sharer)
	e.unreleased(sharer)
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, database))
	e.awaitUnfenceable("SharedWithPod", sharer)
	unmount := storage.Stall(victim, labcsi.Unstage)
	image := func() []byte {
		content, err := os.ReadFile(storage.Image(own))
		e.ok(err)
		return content
	}

	e.ok(e.Isolate(victim))
	cut := time.Now()
	e.awaitRelease(database)
	flushed := lastLine(image(), database.First)
	if written := len(e.witness(database).Where(func(r witness.Record) bool { return r.By == database.First })); flushed == 0 || flushed >= written {
		e.Fatalf("%d of %d lines are on the disk, want some and not all", flushed, written)
	}
	successor := e.ordered(database).FirstNew.By
	if took := time.Since(cut); took > time.Minute {
		e.Errorf("the volume took %s to move", took)
	}
	e.expectEvents(victim, "DetachingVolumes")
	e.until("the out-of-service taint to go", func() error {
		if taints := e.object(victim).Spec.Taints; slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
			return fmt.Errorf("the taints are %v", taints)
		}
		return nil
	})
	e.ordered(hostPath)
	e.ok(os.WriteFile(victim.Path(hostDisk+"/probe"), nil, 0o600))

	// From the successor's unmount on, nothing may change on the disk.
	e.ok(e.HealAll())
	e.ok(e.Client.AppsV1().StatefulSets(e.ns.Name).Delete(e.ctx, database.Name, metav1.DeleteOptions{}))
	e.awaitUnstaged(storage, own, e.Node(successor.Node))
	final := image()

	e.ok(unmount.Await(e.ctx))
	e.until("the released pods' cgroups to go", func() error {
		for _, released := range []*lab.Workload{database, hostPath} {
			if _, err := os.Stat(victim.Path(podCgroupFile(victim, released, "pids", "pids.max"))); err == nil {
				return fmt.Errorf("%s has one", released.Name)
			}
		}
		return nil
	})
	e.hold(term)
	status, err := product.ReadStatus(e.ctx, e.Cluster)
	e.ok(err)
	if got := status.Node(victim.Name); got.State != "revoked" || !got.Tainted {
		e.Errorf("with its stale mount the node is %+v, want it revoked and tainted", got)
	}
	unmount.End()
	e.awaitUnstaged(storage, own, victim)

	e.finally(func() {
		disk := image()
		if last := lastLine(disk, database.First); last > flushed {
			e.Errorf("the old writer's lines %d to %d reached the disk after its release", flushed+1, last)
		}
		// Some kernels write the superblock at any unmount: see docs/fence.md.
		const superblockEnd = 2048
		if !bytes.Equal(disk[superblockEnd:], final[superblockEnd:]) {
			e.Error("the old node wrote to the disk after the successor had")
		}
		if lastLine(disk, successor) == 0 {
			e.Error("the successor's lines are not on the disk")
		}
		e.ok(storage.Check(e.ctx, own))
	})
}

// lastLine returns the highest number among a writer's lines on a raw disk.
func lastLine(disk []byte, writer witness.Identity) (last int) {
	for _, line := range regexp.MustCompile(writer.Process+`-(\d+)\n`).FindAllSubmatch(disk, -1) {
		number, _ := strconv.Atoi(string(line[1]))
		last = max(last, number)
	}
	return last
}
