package product

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/lab"
)

// VolumeRecord is what a node's Lease says about the pods that have volumes.
type VolumeRecord struct {
	Fenceable   []string
	Unfenceable []UnfenceablePod
	Stuck       []StuckVolume
}

// StuckVolume is a volume that stays sealed, and what an operator can do about it.
type StuckVolume struct{ Volume, Cause, Remedy string }

// UnfenceablePod is a pod that a fence leaves running, and why.
type UnfenceablePod struct{ UID, Reason, Detail string }

// ReadVolumeRecord reads the node's Lease.
func ReadVolumeRecord(ctx context.Context, c *lab.Cluster, node string) (record VolumeRecord, err error) {
	lease, err := c.Client.CoordinationV1().Leases(Namespace).Get(ctx, node, metav1.GetOptions{})
	if err != nil {
		return record, err
	}
	err = json.Unmarshal([]byte(lease.Annotations["picket.dev/record"]), &record)
	return record, err
}

// WaitFenceable waits until the Lease of each workload's node lists its first pod as
// fenceable. A pod with a volume is not released if its node is cut off before that.
func WaitFenceable(ctx context.Context, c *lab.Cluster, workloads ...*lab.Workload) error {
	return lab.Until(ctx, "the pods to be listed as fenceable", func() error {
		for _, w := range workloads {
			record, err := ReadVolumeRecord(ctx, c, w.First.Node)
			if err != nil {
				return err
			}
			if !slices.Contains(record.Fenceable, w.First.PodUID) {
				return fmt.Errorf("%s is %s, and the record of %s has %+v", w.Name, w.First.PodUID, w.First.Node, record)
			}
		}
		return nil
	})
}
