package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

const (
	// lateWriteWindow is how long after a heal a volume is watched. TCP's back-off and a
	// client's reconnection both deliver well within it, after cuts as short as these.
	lateWriteWindow = time.Minute
	// storedFiles is how many files a writer flushes before its first write to the witness.
	storedFiles = 40
)

// movingVolume is a volume with a busy writer, which is to move to another node.
type movingVolume struct {
	labcsi.Volume
	writer    *lab.Workload
	successor witness.Identity
	// left is the volume as the successor left it.
	left labcsi.Snapshot
}

// volumeMove takes volumes from one node to their next owners, and demands that the old
// node never changes them again.
type volumeMove struct {
	*env
	driver  *labcsi.Driver
	victim  *lab.Node
	volumes []*movingVolume
	// unmount keeps the old node's mounts until the heal, as a slow kubelet would.
	unmount *labcsi.Stall
	healed  time.Time
}

// busyVolumes starts a busy writer on each volume, and waits until the victim can fence them.
func (e *env) busyVolumes(victim *lab.Node, volumes ...labcsi.Volume) *volumeMove {
	e.Helper()
	return e.busyVolumesHeard(victim, "", volumes...)
}

// busyVolumesHeard has the writers' witness on the network, for those that are to run on unheard.
func (e *env) busyVolumesHeard(victim *lab.Node, sink string, volumes ...labcsi.Volume) *volumeMove {
	e.Helper()
	m := &volumeMove{env: e, driver: e.storage(), victim: victim}
	var specs []lab.Writer
	for _, v := range volumes {
		e.ok(m.driver.Provision(e.ctx, e.ns.Name, v))
		specs = append(specs, lab.Writer{Name: v.Name, On: victim, Kind: lab.StatefulSet, To: sink, Mutate: busyOn(v)})
	}
	writers := e.writers(specs...)
	for i, w := range writers {
		m.volumes = append(m.volumes, &movingVolume{Volume: volumes[i], writer: w})
	}
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, writers...))
	m.unmount = m.driver.Stall(victim, labcsi.Unstage)
	return m
}

// awaitSuccessors lets each next owner write and unmount, and notes what it has left.
func (m *volumeMove) awaitSuccessors() {
	m.Helper()
	for _, v := range m.volumes {
		v.successor = m.ordered(v.writer).FirstNew.By
		m.ok(m.Client.AppsV1().StatefulSets(m.ns.Name).Delete(m.ctx, v.Name, metav1.DeleteOptions{}))
	}
	for _, v := range m.volumes {
		m.awaitUnstaged(m.driver, v.Name, m.Node(v.successor.Node))
		v.left = m.snapshot(m.driver, v.Name)
	}
}

// heal ends the cut. It resets no connection to the storage, so whatever is queued may arrive.
func (m *volumeMove) heal() {
	m.Helper()
	m.ok(m.Restore(m.ctx))
	m.healed = time.Now()
	m.unmount.End()
}

// demandUnchanged checks the volumes a while after the heal, and again once the victim is readmitted.
func (m *volumeMove) demandUnchanged() {
	m.Helper()
	m.hold(time.Until(m.healed.Add(lateWriteWindow)))
	m.compare()
	for _, v := range m.volumes {
		m.demandContents(v)
	}
	if m.Failed() {
		m.FailNow()
	}
	m.finally(func() {
		for _, v := range m.volumes {
			if m.driver.Staged(v.Name, m.victim) {
				m.Errorf("%s was readmitted with %s staged", m.victim.Name, v.Name)
			}
		}
		m.compare()
	})
}

func (m *volumeMove) compare() {
	m.Helper()
	for _, v := range m.volumes {
		if changed := v.left.Changed(m.snapshot(m.driver, v.Name)); len(changed) > 0 {
			m.Errorf("%s: the old node overwrote %d blocks, starting with %v", v.Name, len(changed), changed[:min(len(changed), 8)])
		}
	}
}

// demandContents demands that what either owner had flushed is on the volume.
func (m *volumeMove) demandContents(v *movingVolume) {
	m.Helper()
	if _, encrypted := v.Transport.(labcsi.LUKS); encrypted {
		return
	}
	if v.Format == labcsi.Raw {
		image, err := os.ReadFile(m.driver.Image(v.Name))
		m.ok(err)
		if !bytes.HasPrefix(image, []byte(v.successor.Process)) {
			m.Errorf("%s starts with %q, and not with what %s wrote", v.Name, image[:20], v.successor.Process)
		}
		return
	}
	m.demandFiles(m.driver, v.Name, v.writer.First, v.successor)
	if v.Format == "" || v.Format == labcsi.Ext4 {
		if err := m.driver.Check(m.ctx, v.Name); err != nil {
			m.Errorf("%s: %.300v", v.Name, err)
		}
	}
}

// demandFiles demands that the files which each of the writers stored are whole.
func (e *env) demandFiles(driver *labcsi.Driver, disk string, writers ...witness.Identity) {
	e.Helper()
	files, err := driver.Files(e.ctx, disk)
	if err != nil {
		e.Errorf("%s: %.300v", disk, err)
	}
	for _, writer := range writers {
		whole := 0
		for i := range storedFiles {
			name := fmt.Sprint(writer.Process, ".", i)
			if string(files[name]) == strings.Repeat(name+"\n", labcsi.BlockSize)[:labcsi.BlockSize] {
				whole++
			}
		}
		if whole != storedFiles {
			e.Errorf("%s has %d of the %d files of %s", disk, whole, storedFiles, writer)
		}
	}
}
