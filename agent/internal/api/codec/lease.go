package codec

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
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

	recordVersion = 2
	// maxRecord is what the API allows all of an object's annotations together.
	maxRecord = 256 << 10
)

// versionFor returns the first version of the record and the state that can hold the timings.
// Version 2 differs only in allowing a term of under a second.
func versionFor(timings ...core.Timing) uint64 {
	if slices.ContainsFunc(timings, func(t core.Timing) bool { return t.Term > 0 && t.Term < time.Second }) {
		return 2
	}
	return 1
}

type wireRecord struct {
	header
	core.Record
}

// EncodeLease returns the Lease to write, without a namespace. Its spec is for
// people: now decides nothing.
func EncodeLease(l core.Lease, now time.Time) *coordinationv1.Lease {
	l.Detail = clip(l.Detail, maxText)
	abridgeVolumes(&l.Record)
	l.Outlook.Gaps = slices.Clone(l.Outlook.Gaps)
	for i, gap := range l.Outlook.Gaps {
		l.Outlook.Gaps[i].Detail = clip(gap.Detail, maxText)
	}
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:            string(l.Node),
			UID:             types.UID(l.UID),
			ResourceVersion: l.Version,
			Labels:          map[string]string{StateLabel: string(l.State)},
			Annotations:     map[string]string{RecordAnnotation: string(encode(wireRecord{header{versionFor(l.Timing)}, l.Record}))},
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
	c.pods("tied", r.Tied)
	c.volumes(r)
	c.age("kubeletAge", r.KubeletAge)
	c.age("apiSteadyFor", r.APISteadyFor)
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

func (c *checker) etcd(a core.EtcdAnswer) {
	c.token("etcd's question", a.Question, maxID)
	c.token("etcd's health", string(a.Health), maxID)
	c.token("etcd's member", a.Member, maxID)
	c.token("etcd's membership", a.Membership, maxID)
	c.require(a.Voters >= 0, "etcd's voters %d is negative", a.Voters)
	c.size("etcd's problem", len(a.Problem), maxText)
}

// outlook accepts a backstop that it does not know, as it does a reason: both are only shown.
func (c *checker) outlook(o core.Outlook) {
	c.token("backstop", string(o.Backstop), maxID)
	c.size("gaps", len(o.Gaps), maxPerPod)
	for _, gap := range o.Gaps {
		c.reason("gap's reason", gap.Reason)
		c.size("gap's detail", len(gap.Detail), maxText)
	}
	c.size("unheard", len(o.Unheard), maxNodes)
	for _, silence := range o.Unheard {
		c.node("unheard node", silence.Node)
		c.age("unheard node's age", silence.Age)
	}
}

const (
	// maxStuck is how many stuck volumes a record names. One is enough to keep its node tainted.
	maxStuck = 128
	// volumeProse is how many encoded bytes a record spends on the causes and remedies of
	// all its volumes. It leaves room for a revocation of 500 pods.
	volumeProse = 32 << 10
)

func (c *checker) volumes(r *core.Record) {
	c.pods("fenceable", r.Fenceable)
	c.size("unfenceable", len(r.Unfenceable), maxPods)
	for _, pod := range r.Unfenceable {
		c.id("unfenceable pod", string(pod.UID))
		c.reason("unfenceable pod's reason", pod.Reason)
		c.size("unfenceable pod's detail", len(pod.Detail), maxText)
	}
	c.size("stuck", len(r.Stuck), maxStuck)
	for _, volume := range r.Stuck {
		c.size("stuck volume", len(volume.Volume), maxName)
		c.size("stuck volume's cause", len(volume.Cause), maxText)
		c.size("stuck volume's remedy", len(volume.Remedy), maxText)
	}
}

// abridgeVolumes shortens what the record tells people about volumes, so that words never
// make a Lease too large to write. It drops no pod, and leaves the caller's slices alone.
func abridgeVolumes(r *core.Record) {
	left := volumeProse
	afford := func(text string) string {
		text = clip(text, maxText)
		encoded, _ := json.Marshal(text) // A string always encodes.
		if text == "" || len(encoded) > left {
			return ""
		}
		left -= len(encoded)
		return text
	}
	r.Stuck = slices.Clone(r.Stuck[:min(len(r.Stuck), maxStuck)])
	for i, v := range r.Stuck {
		r.Stuck[i] = core.StuckVolume{Volume: clip(v.Volume, maxName), Cause: afford(v.Cause), Remedy: afford(v.Remedy)}
	}
	r.Unfenceable = slices.Clone(r.Unfenceable)
	for i, pod := range r.Unfenceable {
		r.Unfenceable[i].Detail = afford(pod.Detail)
	}
}

// dropUnvouched takes from a record's released pods the addresses that its own
// node could have put there. The admission policy cannot parse JSON: it keeps an
// agent from adding the text `"addresses":[...]`, so no other spelling counts.
// Every reader must do so, or one that rewrites the Lease would correct the spelling.
func dropUnvouched(record string, released []core.ReleasedPod) {
	for i, pod := range released {
		list, err := json.Marshal(pod.Addresses)
		if err != nil || !strings.Contains(record, `"addresses":`+string(list)) {
			released[i].Addresses = nil
		}
	}
}

// IsName reports whether the formats can hold the text as a node's or a zone's name.
func IsName(text string) bool {
	var c checker
	c.node("name", core.NodeName(text))
	return c.err == nil
}
