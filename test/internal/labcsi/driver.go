// Package labcsi is a CSI driver for the lab, whose disks are files.
//
// Kubernetes attaches, stages and detaches them as it would a SAN's. A node reaches a
// disk by the volume's [Transport]: directly, or from the storage host across the
// switch. Either way each node has a device of its own, so two nodes have separate page
// caches over one disk. The storage fences nothing: a node that still has a detached
// disk mounted can write to it.
//
// The driver runs in the caller's process, beyond every cut. The kernel frees its
// loop devices once that has closed them or died, and their mounts are gone.
package labcsi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
)

// Name is the driver's name in Kubernetes.
const Name = "disk.lab.picket.dev"

// Driver serves every node of one cluster.
type Driver struct {
	cluster *lab.Cluster
	dir     string
	cancel  context.CancelFunc
	running sync.WaitGroup

	// setup guards what Provision starts on demand. It is taken before mu.
	setup     sync.Mutex
	servers   map[string][]*grpc.Server
	storage   *lab.Storage
	undoLinks func(context.Context) error

	mu          sync.Mutex
	disks       map[string]*Disk
	connections map[attachment]Connection
	staged      map[attachment]bool
	stalls      map[call]*Stall
}

type attachment struct{ disk, node string }

// Start registers the driver with every kubelet. It keeps its disks in dir.
func Start(ctx context.Context, cluster *lab.Cluster, dir string) (*Driver, error) {
	d := &Driver{
		cluster: cluster, dir: dir, servers: map[string][]*grpc.Server{}, disks: map[string]*Disk{},
		connections: map[attachment]Connection{}, staged: map[attachment]bool{}, stalls: map[call]*Stall{},
	}
	var life context.Context
	life, d.cancel = context.WithCancel(context.WithoutCancel(ctx))
	d.running.Go(func() { d.attachForever(life) })
	if err := d.register(ctx, Name); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// register makes the driver known under a name, unless it is already.
func (d *Driver) register(ctx context.Context, name string) error {
	d.setup.Lock()
	defer d.setup.Unlock()
	if d.servers[name] != nil {
		return nil
	}
	if err := d.cluster.Apply(ctx, []byte(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: `+name+`},
  spec: {volumeLifecycleModes: [Persistent, Ephemeral]}}`)); err != nil {
		return err
	}
	for _, n := range d.cluster.Nodes() {
		if err := d.serve(ctx, n, name); err != nil {
			return err
		}
	}
	return lab.Until(ctx, "the kubelets to register "+name, func() error {
		for _, n := range d.cluster.Nodes() {
			node, err := d.cluster.Client.StorageV1().CSINodes().Get(ctx, n.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(node.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == name }) {
				return errors.New(n.Name + "'s has not")
			}
		}
		return nil
	})
}

// Storage returns the storage host, which serves the driver's folder. The first call starts it.
func (d *Driver) Storage(ctx context.Context) (_ *lab.Storage, err error) {
	d.setup.Lock()
	defer d.setup.Unlock()
	if d.storage == nil {
		d.storage, err = d.cluster.StartStorage(ctx, d.dir)
	}
	return d.storage, err
}

// Staged reports whether the node has the volume staged.
func (d *Driver) Staged(disk string, n *lab.Node) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.staged[attachment{disk, n.Name}]
}

// Drain waits until no node uses a volume, and deletes the PersistentVolumes. Called
// between the end of the pods and Close, it leaves the cluster fit for another driver.
func (d *Driver) Drain(ctx context.Context) error {
	if err := lab.Until(ctx, "the volumes to be detached", func() error {
		nodes, err := d.cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, n := range nodes.Items {
			if len(n.Status.VolumesInUse)+len(n.Status.VolumesAttached) > 0 {
				return fmt.Errorf("%s uses %v and has %v attached", n.Name, n.Status.VolumesInUse, n.Status.VolumesAttached)
			}
		}
		attachments, err := d.cluster.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err == nil && len(attachments.Items) > 0 {
			err = fmt.Errorf("%s has a VolumeAttachment", attachments.Items[0].Spec.NodeName)
		}
		return err
	}); err != nil {
		return err
	}
	return d.cluster.Client.CoreV1().PersistentVolumes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: Name})
}

// Close stops the driver, ends its nodes' connections, and removes the storage host.
func (d *Driver) Close() (err error) {
	d.cancel()
	d.setup.Lock()
	defer d.setup.Unlock()
	for _, servers := range d.servers {
		for _, server := range servers {
			server.Stop()
		}
	}
	d.running.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	d.mu.Lock()
	open := slices.Collect(maps.Keys(d.connections))
	d.mu.Unlock()
	for _, a := range open {
		err = errors.Join(err, d.disconnect(ctx, a))
	}
	if d.undoLinks != nil {
		err = errors.Join(err, d.undoLinks(ctx))
	}
	if d.storage != nil {
		err = errors.Join(err, d.storage.Close())
	}
	return err
}
