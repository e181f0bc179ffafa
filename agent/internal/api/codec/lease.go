package codec

import (
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	// StateLabel is on every picket Lease, with the record's state as its value.
	// It serves selectors and people. Decisions read the record.
	StateLabel = "picket.dev/state"
	// RecordAnnotation holds the record as JSON.
	RecordAnnotation = "picket.dev/record"

	recordVersion = 1
	// maxRecord is what the API allows all of an object's annotations together.
	maxRecord = 256 << 10
)

type wireRecord struct {
	header
	core.Record
}

// EncodeLease returns the Lease to write, without a namespace. Its spec is for
// people: now decides nothing.
func EncodeLease(l core.Lease, now time.Time) *coordinationv1.Lease {
	l.Detail = clip(l.Detail, maxText)
	abridgeVolumes(&l.Record)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:            string(l.Node),
			UID:             types.UID(l.UID),
			ResourceVersion: l.Version,
			Labels:          map[string]string{StateLabel: string(l.State)},
			Annotations:     map[string]string{RecordAnnotation: string(encode(wireRecord{header{recordVersion}, l.Record}))},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       new(string(l.Node)),
			LeaseDurationSeconds: new(int32(max((l.Timing.Term+time.Second-1)/time.Second, 1))),
			RenewTime:            new(metav1.NewMicroTime(now)),
		},
	}
	// The API refuses an owner without a UID. blockOwnerDeletion stays unset, as
	// it can take a permission on Nodes that the agent must not have.
	if l.NodeUID != "" {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: string(l.Node), UID: types.UID(l.NodeUID)}}
	}
	return lease
}

// DecodeLease reads and checks a Lease. On error the result has only its UID
// and Version, which are enough to write over it.
func DecodeLease(lease *coordinationv1.Lease) (core.Lease, error) {
	if lease == nil {
		return core.Lease{}, fmt.Errorf("%w: no Lease", ErrMalformed)
	}
	l := core.Lease{UID: core.LeaseUID(lease.UID), Version: lease.ResourceVersion}
	text, ok := lease.Annotations[RecordAnnotation]
	if !ok {
		return l, fmt.Errorf("record of %s: %w: no annotation %s", lease.Name, ErrMalformed, RecordAnnotation)
	}
	wire, err := decode[wireRecord]([]byte(text), maxRecord, recordVersion)
	if err == nil {
		err = checkRecord(&wire.Record, core.NodeName(lease.Name))
	}
	if err != nil {
		return l, fmt.Errorf("record of %s: %w", lease.Name, err)
	}
	dropUnvouched(text, wire.Released)
	abridgeVolumes(&wire.Record)
	l.Record = wire.Record
	return l, nil
}

func checkRecord(r *core.Record, name core.NodeName) error {
	var c checker
	c.node("node", r.Node)
	c.require(r.Node == name, "it describes node %s", r.Node)
	c.token("nodeUID", string(r.NodeUID), maxID)
	c.token("bootID", string(r.BootID), maxID)
	c.token("agentPod", string(r.AgentPod), maxID)
	c.size("zone", len(r.Zone), maxName)
	c.token("address", r.Address.Addr().Zone(), maxID)
	c.token("keyID", r.KeyID, maxID)
	c.etcd(r.Etcd)
	c.publicKey(r.PublicKey)
	c.token("keyRing", r.KeyRing, maxID)

	switch r.State {
	case core.Disarmed, core.Armed, core.Fenced, core.Revoked:
	default:
		c.fail(ErrMalformed, "unknown state %.60q", r.State)
	}
	c.reason("reason", r.Reason)
	c.reason("wouldFence", r.WouldFence)
	c.reason("settling", r.Settling)
	c.size("detail", len(r.Detail), maxText)
	c.revision("revision", r.Revision)
	c.require(r.Renewed <= r.Revision, "renewed %d is after revision %d", r.Renewed, r.Revision)
	c.timing(r.Timing)
	c.jury(r.Jury, r.Node)
	c.pods("spared", r.Spared)
	c.pods("spent", r.Spent)
	c.volumes(r)
	c.age("kubeletAge", r.KubeletAge)
	c.require(r.Fences >= 0, "fences %d is negative", r.Fences)

	c.token("juror", string(r.Juror), maxID)
	c.reports(r.Reports)
	c.outlook(r.Outlook)
	c.require(len(r.Released) == 0 || r.State == core.Revoked, "pods are released in state %s", r.State)
	c.released(r.Released)
	return c.err
}

func (c *checker) reports(reports []core.Report) {
	c.size("reports", len(reports), maxNodes)
	seen := map[core.NodeName]bool{}
	for _, report := range reports {
		c.node("report's node", report.Node)
		once(c, "reports", seen, report.Node)
		c.reason("report's reason", report.Reason)
		c.stamp("heard", report.Heard)
		c.stamp("vote", report.Vote)
	}
}

func (c *checker) released(pods []core.ReleasedPod) {
	c.size("released", len(pods), maxPods)
	for _, pod := range pods {
		c.id("released pod", string(pod.UID))
		c.size("addresses", len(pod.Addresses), maxPerPod)
		for _, address := range pod.Addresses {
			c.podAddress(address)
		}
		c.size("volumes", len(pod.Volumes), maxPerPod)
		for _, volume := range pod.Volumes {
			c.require(volume != "", "a volume has no name")
		}
	}
}
