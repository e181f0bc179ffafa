// Package loopcsi is a CSI driver for the lab, whose disks are files.
//
// Kubernetes attaches, stages and detaches them as it would a SAN's. Each
// attachment is a loop device of its own, so two nodes have separate page caches
// over one disk. The storage fences nothing: a node that still has a detached
// disk mounted can write to it.
//
// The driver runs in the caller's process, beyond every cut. The kernel frees its
// loop devices once that has closed them or died, and their mounts are gone.
package loopcsi

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
)

// Name is the driver's name in Kubernetes.
const Name = "loop.lab.picket.dev"

// Driver serves every node of one cluster.
type Driver struct {
	cluster *lab.Cluster
	dir     string
	servers []*grpc.Server
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	devices map[attachment]*os.File
	staged  map[attachment]bool
	stalls  map[call]*Stall
}

type attachment struct{ disk, node string }

// Start registers the driver with every kubelet. It keeps its disks in dir.
func Start(ctx context.Context, cluster *lab.Cluster, dir string) (_ *Driver, err error) {
	d := &Driver{cluster: cluster, dir: dir, devices: map[attachment]*os.File{}, staged: map[attachment]bool{}, stalls: map[call]*Stall{}}
	var life context.Context
	life, d.cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			err = errors.Join(err, d.Close())
		}
	}()
	if err := cluster.Apply(ctx, []byte(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: `+Name+`},
  spec: {volumeLifecycleModes: [Persistent, Ephemeral]}}`)); err != nil {
		return nil, err
	}
	for _, n := range cluster.Nodes() {
		if err := d.serve(n); err != nil {
			return nil, err
		}
	}
	d.running.Go(func() { d.attachForever(life) })
	return d, lab.Until(ctx, "the kubelets to register "+Name, func() error {
		for _, n := range cluster.Nodes() {
			node, err := cluster.Client.StorageV1().CSINodes().Get(ctx, n.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if !registered(node) {
				return errors.New(n.Name + "'s has not")
			}
		}
		return nil
	})
}

func registered(node *storagev1.CSINode) bool {
	for _, driver := range node.Spec.Drivers {
		if driver.Name == Name {
			return true
		}
	}
	return false
}

// Close stops the driver, and lets go of its loop devices.
func (d *Driver) Close() (err error) {
	d.cancel()
	for _, server := range d.servers {
		server.Stop()
	}
	d.running.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, device := range d.devices {
		err = errors.Join(err, device.Close())
	}
	clear(d.devices)
	return err
}

// Image returns the file that holds what has reached a disk.
func (d *Driver) Image(disk string) string { return filepath.Join(d.dir, disk+".img") }

// Staged reports whether the node has the disk's filesystem mounted.
func (d *Driver) Staged(disk string, n *lab.Node) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.staged[attachment{disk, n.Name}]
}
