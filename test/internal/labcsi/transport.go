package labcsi

import (
	"context"
	"fmt"

	"github.com/picket-dev/picket/test/lab"
)

// Transport is how nodes reach a disk.
type Transport interface {
	// Export is called once, when the disk has been made. It starts whatever serves the
	// disk, and returns the function by which a node connects when it stages the volume.
	Export(ctx context.Context, d *Driver, disk *Disk) (Connect, error)
}

// Connect connects a node to one disk.
type Connect func(ctx context.Context, n *lab.Node) (Connection, error)

// Connection is one node's way to one disk.
type Connection interface {
	// Source is what the node mounts: the path of a block device, or an NFS export.
	Source() string
	// Close is called when the node has unmounted the volume, or when the driver closes. By
	// then the node may be off, cut from the storage, or fenced, and Close must still return.
	Close(ctx context.Context) error
}

// connect returns the node's connection to the disk, which it makes if need be. A kubelet
// has one call in progress for a volume at most.
func (d *Driver) connect(ctx context.Context, n *lab.Node, disk *Disk) (Connection, error) {
	a := attachment{disk.Name, n.Name}
	d.mu.Lock()
	connection := d.connections[a]
	d.mu.Unlock()
	if connection != nil {
		return connection, nil
	}
	connection, err := disk.connect(ctx, n)
	if err != nil {
		return nil, fmt.Errorf("connect %s to %s: %w", n.Name, disk.Name, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.connections[a] = connection
	return connection, nil
}

func (d *Driver) disconnect(ctx context.Context, a attachment) error {
	d.mu.Lock()
	connection := d.connections[a]
	d.mu.Unlock()
	if connection == nil {
		return nil
	}
	if err := connection.Close(ctx); err != nil {
		return fmt.Errorf("disconnect %s from %s: %w", a.node, a.disk, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.connections, a)
	return nil
}
