package labcsi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

const (
	// migratedName is the CSI driver to which Kubernetes hands its in-tree awsElasticBlockStore volumes.
	migratedName = "ebs.csi.aws.com"
	// deviceLinks is where udev would name a node's disks.
	deviceLinks = "/dev/disk"
)

// ProvisionMigrated is like Provision, but the PersistentVolume is of an in-tree kind that
// Kubernetes translates for a CSI driver. This driver stands in for that one.
func (d *Driver) ProvisionMigrated(ctx context.Context, namespace string, v Volume) error {
	if !strings.HasPrefix(v.Name, "vol-") {
		return fmt.Errorf("the name of a migrated volume begins with vol-, and %q does not", v.Name)
	}
	if err := d.register(ctx, migratedName); err != nil {
		return err
	}
	disk, err := d.create(ctx, v)
	if err != nil {
		return err
	}
	return d.claim(ctx, namespace, disk, fmt.Sprintf("awsElasticBlockStore: {volumeID: %s, fsType: %s}", disk.Name, disk.Format))
}

// ProvisionFC is like Provision, but the PersistentVolume is of the in-tree kind fc, which
// the kubelet mounts with no driver.
func (d *Driver) ProvisionFC(ctx context.Context, namespace string, v Volume) error {
	disk, err := d.PresentFC(ctx, v)
	if err != nil {
		return err
	}
	return d.claim(ctx, namespace, disk, fmt.Sprintf("fc: {wwids: [%s], fsType: %s}", disk.Name, disk.Format))
}

// PresentFC makes a disk and connects every node to it, as a SAN does. Its WWID is its name.
func (d *Driver) PresentFC(ctx context.Context, v Volume) (*Disk, error) {
	disk, err := d.create(ctx, v)
	if err != nil {
		return nil, err
	}
	if err := d.separateDeviceLinks(ctx); err != nil {
		return nil, err
	}
	for _, n := range d.cluster.Nodes() {
		connection, err := d.connect(ctx, n, disk)
		if err != nil {
			return nil, err
		}
		if _, err := n.Run(ctx, "ln", "--symbolic", connection.Source(), deviceLinks+"/by-id/scsi-"+disk.Name); err != nil {
			return nil, err
		}
	}
	return disk, nil
}

// separateDeviceLinks gives each node a /dev/disk of its own, since they share the machine's /dev.
func (d *Driver) separateDeviceLinks(ctx context.Context) error {
	d.setup.Lock()
	defer d.setup.Unlock()
	if d.undoLinks != nil {
		return nil
	}
	// A machine without udev lacks the mount point.
	err := os.Mkdir(deviceLinks, 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	made, nodes := err == nil, d.cluster.Nodes()
	d.undoLinks = func(ctx context.Context) (err error) {
		for _, n := range nodes {
			if n.On() {
				err = errors.Join(err, unmount(ctx, n, deviceLinks))
			}
		}
		if made {
			err = errors.Join(err, os.Remove(deviceLinks))
		}
		return err
	}
	for _, n := range nodes {
		if err := mount(ctx, n, deviceLinks, "-t", "tmpfs", "tmpfs"); err != nil {
			return err
		}
		if _, err := n.Run(ctx, "mkdir", deviceLinks+"/by-id"); err != nil {
			return err
		}
	}
	return nil
}
