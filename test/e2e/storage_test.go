package e2e

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/lab"
)

// storage starts the CSI driver, for the rest of the scenario.
func (e *env) storage() *labcsi.Driver {
	e.Helper()
	driver, err := labcsi.Start(e.ctx, e.Cluster, e.TempDir())
	e.ok(err)
	e.Cleanup(func() {
		var err error
		// A cluster that is still on by now goes to the next scenario.
		if e.Servers()[0].On() {
			err = driver.Drain(context.WithoutCancel(e.ctx))
		}
		e.ok(errors.Join(err, driver.Close()))
	})
	return driver
}

func (e *env) awaitUnstaged(storage *labcsi.Driver, disk string, n *lab.Node) {
	e.Helper()
	e.until(n.Name+" to unmount "+disk, func() error {
		if storage.Staged(disk, n) {
			return errors.New("it is staged")
		}
		return nil
	})
}

func claimed(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

// withDevice gives a writer a raw block volume at /device, and adds arguments.
func withDevice(source corev1.VolumeSource, args ...string) func(*corev1.PodTemplateSpec) {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "device", VolumeSource: source})
		container := &pod.Spec.Containers[0]
		container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: "device", DevicePath: "/device"})
		container.Args = append(container.Args, args...)
	}
}

// busyOn makes a writer keep the volume busy. On a filesystem it first stores 40 files.
func busyOn(v labcsi.Volume) func(*corev1.PodTemplateSpec) {
	if v.Format == labcsi.Raw {
		return withDevice(claimed(v.Name), "-busy=/device")
	}
	if v.Format.Folder() {
		// Closing a file on a file server flushes it, so only one that stays open has dirty pages.
		return withVolume(claimed(v.Name), "-files=/data", "-busy=/data/"+labcsi.Table)
	}
	return withVolume(claimed(v.Name), "-files=/data", "-busy=/data")
}

func (e *env) snapshot(storage *labcsi.Driver, disk string) labcsi.Snapshot {
	e.Helper()
	snapshot, err := storage.Snapshot(disk)
	e.ok(err)
	return snapshot
}
