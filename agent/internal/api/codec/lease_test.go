package codec

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestDecodeLeaseRefusesWhatWouldMisleadADecision(t *testing.T) {
	tests := []struct {
		cause  string
		want   error
		damage func(*core.Record)
	}{
		{"unknown state", ErrMalformed, func(r *core.Record) { r.State = "Armed" }},
		{"describes node node-z", ErrMalformed, func(r *core.Record) { r.Node = "node-z" }},
		{"term 499ms is under", ErrMalformed, func(r *core.Record) { r.Timing.Term = 499 * time.Millisecond }},
		{"term 2h", ErrMalformed, func(r *core.Record) { r.Timing.Term = 2 * time.Hour }},
		{"margin -1ns", ErrMalformed, func(r *core.Record) { r.Timing.Margin = -1 }},
		{"heartbeat 0s", ErrMalformed, func(r *core.Record) { r.Timing.Heartbeat = 0 }},
		{"suspect 0s", ErrMalformed, func(r *core.Record) { r.Timing.Suspect = 0 }},
		{"renewal 0s", ErrMalformed, func(r *core.Record) { r.Timing.Renewal = 0 }},
		{"grace 0s", ErrMalformed, func(r *core.Record) { r.Timing.Grace = 0 }},
		{"its own jury", ErrMalformed, func(r *core.Record) { r.Jury[0].Node = r.Node }},
		{"jury lists node-b twice", ErrMalformed, func(r *core.Record) { r.Jury[1].Node = "node-b" }},
		{"juror's id is empty", ErrMalformed, func(r *core.Record) { r.Jury[1].ID = "" }},
		{"jury has length 7", ErrOversized, func(r *core.Record) { r.Jury = make(core.Jury, core.MaxJury+1) }},
		{"revision 9007199254740992", ErrMalformed, func(r *core.Record) { r.Revision = 1 << 53 }},
		{"vote 9007199254740992", ErrMalformed, func(r *core.Record) { r.Reports[0].Vote.Revision = 1 << 53 }},
		{"heard 9007199254740992", ErrMalformed, func(r *core.Record) { r.Reports[0].Heard.Revision = 1 << 53 }},
		{"renewed 43", ErrMalformed, func(r *core.Record) { r.Renewed = 43 }},
		{"reports lists node-b twice", ErrMalformed, func(r *core.Record) { r.Reports = append(r.Reports, r.Reports[0]) }},
		{"kubeletAge", ErrMalformed, func(r *core.Record) { r.KubeletAge = -1 }},
		{"fences -1", ErrMalformed, func(r *core.Record) { r.Fences = -1 }},
		{"released in state fenced", ErrMalformed, func(r *core.Record) { r.State = core.Fenced }},
		{"released pod is empty", ErrMalformed, func(r *core.Record) { r.Released[0].UID = "" }},
		{"not a pod's address", ErrMalformed, func(r *core.Record) { r.Released[0].Addresses[0] = netip.Addr{} }},
		{"not a pod's address", ErrMalformed, func(r *core.Record) { r.Released[0].Addresses[0] = netip.IPv4Unspecified() }},
		{"spared is empty", ErrMalformed, func(r *core.Record) { r.Spared[0] = "" }},
		{"fenceable is empty", ErrMalformed, func(r *core.Record) { r.Fenceable = []core.PodUID{""} }},
		{"unfenceable pod is empty", ErrMalformed, func(r *core.Record) { r.Unfenceable = []core.UnfenceablePod{{}} }},
		{"unfenceable pod's reason", ErrMalformed, func(r *core.Record) { r.Unfenceable = []core.UnfenceablePod{{UID: "a", Reason: "a b"}} }},
		{"spent has length", ErrOversized, func(r *core.Record) { r.Spent = make([]core.PodUID, maxPods+1) }},
	}
	for _, tt := range tests {
		l := sampleLease()
		tt.damage(&l.Record)
		lease := EncodeLease(l, sampleTime)
		lease.Name = "node-a"
		got, err := DecodeLease(lease)
		if !errors.Is(err, tt.want) || !strings.Contains(err.Error(), tt.cause) {
			t.Errorf("got %v; want %v, with %q", err, tt.want, tt.cause)
			continue
		}
		same(t, core.Lease{UID: "lease-a", Version: "977"}, got)
	}
}

func sampleRecord() string {
	return EncodeLease(sampleLease(), sampleTime).Annotations[RecordAnnotation]
}

func leaseWith(record string) *coordinationv1.Lease {
	lease := EncodeLease(sampleLease(), sampleTime)
	lease.Annotations[RecordAnnotation] = record
	return lease
}

func TestRecordCompatibility(t *testing.T) {
	extended := strings.ReplaceAll(sampleRecord(), "{", `{"later":[true],`)
	same(t, sampleLease(), must(DecodeLease(leaseWith(extended))))

	for lease, want := range map[*coordinationv1.Lease]error{
		leaseWith(`{"version":3,"state":{}}`):                      ErrNewer,
		leaseWith(sampleRecord() + strings.Repeat(" ", maxRecord)): ErrOversized,
		leaseWith(""):             ErrMalformed,
		new(coordinationv1.Lease): ErrMalformed,
		nil:                       ErrMalformed,
	} {
		if _, err := DecodeLease(lease); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestAnyDetailEncodes(t *testing.T) {
	for _, detail := range []string{strings.Repeat("é", maxText), strings.Repeat("a\xff", maxText/2), strings.Repeat("\x00", maxRecord)} {
		l := sampleLease()
		l.Detail = detail
		got := must(DecodeLease(EncodeLease(l, sampleTime))).Detail
		if !utf8.ValidString(got) || got[0] != detail[0] {
			t.Errorf("%.20q became %.20q", detail, got)
		}
	}
}

func requireValidForTheAPI(t *testing.T, lease *coordinationv1.Lease) {
	t.Helper()
	lease.Namespace = "picket-system"
	if errs := validation.ValidateObjectMeta(&lease.ObjectMeta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata")); len(errs) > 0 {
		t.Fatalf("%.300v", errs)
	}
}

func TestLeaseWithoutNodeUIDIsValid(t *testing.T) {
	l := sampleLease()
	l.NodeUID = ""
	requireValidForTheAPI(t, EncodeLease(l, sampleTime))
}

func TestAThousandPodsFit(t *testing.T) {
	l := sampleLease()
	l.Released = nil
	for i := range 1000 {
		pod := core.ReleasedPod{UID: core.PodUID(fmt.Sprintf("%036d", i)), Deleted: true, Addresses: []netip.Addr{
			netip.MustParseAddr("10.244.100.100"), netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777"),
		}}
		if i < 500 {
			pod.Volumes = []core.VolumeName{core.VolumeName(fmt.Sprintf("%0128d", i))}
		}
		l.Released, l.Spared = append(l.Released, pod), append(l.Spared, pod.UID)
	}
	lease := EncodeLease(l, sampleTime)
	requireValidForTheAPI(t, lease)
	same(t, l, must(DecodeLease(lease)))
}

func FuzzRecord(f *testing.F) {
	f.Add(sampleRecord())
	f.Add(strings.Replace(sampleRecord(), "revoked", "armed", 1))
	f.Add(`{"version":3}`)
	f.Fuzz(func(t *testing.T, record string) {
		l, err := DecodeLease(leaseWith(record))
		if err != nil {
			requireTyped(t, err)
			return
		}
		same(t, l, must(DecodeLease(EncodeLease(l, sampleTime))))
	})
}
