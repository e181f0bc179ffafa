package labcsi

import (
	"context"
	"log"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const finalizer = Name + "/attached"

// attachForever carries out the VolumeAttachments that Kubernetes makes and deletes. The
// storage admits every node, so there is nothing to do but to agree.
func (d *Driver) attachForever(ctx context.Context) {
	for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
		list, err := d.cluster.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for _, va := range list.Items {
			if err := d.reconcile(ctx, &va); err != nil && ctx.Err() == nil {
				log.Printf("labcsi: will try again: %v", err)
			}
		}
	}
}

func (d *Driver) reconcile(ctx context.Context, va *storagev1.VolumeAttachment) (err error) {
	if va.Status.Attached && va.DeletionTimestamp == nil {
		return nil
	}
	api := d.cluster.Client.StorageV1().VolumeAttachments()
	if va.DeletionTimestamp != nil {
		va.Finalizers = nil
		_, err := api.Update(ctx, va, metav1.UpdateOptions{})
		return err
	}
	va.Finalizers = []string{finalizer}
	if va, err = api.Update(ctx, va, metav1.UpdateOptions{}); err != nil {
		return err
	}
	va.Status = storagev1.VolumeAttachmentStatus{Attached: true}
	_, err = api.UpdateStatus(ctx, va, metav1.UpdateOptions{})
	return err
}
