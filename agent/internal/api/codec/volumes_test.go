package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// volumesLease also sets the fields that release 0.3.0 added.
func volumesLease() core.Lease {
	l := fullLease()
	l.Orphaned = true
	l.Fenceable = []core.PodUID{"pod-2"}
	l.Unfenceable = []core.UnfenceablePod{{UID: "pod-1", Reason: core.ReasonSharedWithHost, Detail: "volume pv-1: the root disk is on its iSCSI session"}}
	l.Stuck = []core.StuckVolume{{Volume: "pv-2", Cause: "3 requests are in flight", Remedy: "reset the machine"}}
	return l
}

func volumesState() core.Stored {
	s := fullState()
	s.Pods[0].HasVolume = true
	s.Offer.Fenceable, s.Bond.Fenceable = []core.PodUID{"pod-2"}, []core.PodUID{"pod-2"}
	s.Survey = core.Survey{Started: []core.PodUID{"pod-1"}, Untouchable: []core.PodUID{"static"}, Volumes: []core.Volume{{
		Name: "pv-1", Pods: []core.PodUID{"pod-1"}, Obstacle: core.ReasonSharedWithHost, Detail: "it is also mounted at /mnt",
		ReadOnly: true, Direct: true, Lingers: true, Stalls: []string{"10.0.0.8 port 3260"}, Fails: []string{"8:16"},
	}}}
	return s
}

func TestGoldenFilesWithVolumes(t *testing.T) {
	var lease coordinationv1.Lease
	if err := json.Unmarshal(golden(t, "lease-volumes.v1.json", must(json.MarshalIndent(EncodeLease(volumesLease(), sampleTime), "", "  "))), &lease); err != nil {
		t.Fatal(err)
	}
	same(t, volumesLease(), must(DecodeLease(&lease)))
	golden(t, "state-volumes.v1.json", must(stateFile.encode(new(volumesState()))))
	same(t, volumesState(), *must(LoadState("testdata/state-volumes.v1.json")))
}

func TestOversizedWordsOnVolumesAreRefused(t *testing.T) {
	long := strings.Repeat("x", maxText+1)
	for _, field := range []string{
		`"unfenceable":[{"uid":"a","detail":"` + long + `"}]`,
		`"stuck":[{"volume":"` + long[:maxName+1] + `"}]`,
		`"stuck":[{"cause":"` + long + `"}]`,
		`"stuck":[{"remedy":"` + long + `"}]`,
		`"stuck":[{}` + strings.Repeat(",{}", maxStuck) + `]`,
	} {
		if _, err := DecodeLease(leaseWith("{" + field + "," + sampleRecord()[1:])); !errors.Is(err, ErrOversized) {
			t.Errorf("%.40s: got %v", field, err)
		}
	}
}

// JSON spends six bytes on each character of the prose.
func TestFiveHundredPodsWithVolumesFitWhateverIsSaidOfThem(t *testing.T) {
	prose := strings.Repeat("<", 2*maxText)
	for _, unfenceable := range []int{0, 250, 500} {
		l := sampleLease()
		l.Released = nil
		for i := range 500 {
			uid := core.PodUID(fmt.Sprintf("%036d", i))
			if i < unfenceable {
				l.Spared = append(l.Spared, uid)
				l.Unfenceable = append(l.Unfenceable, core.UnfenceablePod{UID: uid, Reason: core.ReasonUnknownTransport, Detail: prose})
				continue
			}
			l.Fenceable = append(l.Fenceable, uid)
			l.Stuck = append(l.Stuck, core.StuckVolume{Volume: fmt.Sprintf("%0300d", i), Cause: prose, Remedy: prose})
			l.Released = append(l.Released, core.ReleasedPod{
				UID: uid, Deleted: true, Volumes: []core.VolumeName{core.VolumeName(fmt.Sprintf("%0128d", i))},
				Addresses: []netip.Addr{netip.MustParseAddr("10.244.100.100"), netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777")},
			})
		}
		lease := EncodeLease(l, sampleTime)
		requireValidForTheAPI(t, lease)
		got := must(DecodeLease(lease))
		same(t, l.Fenceable, got.Fenceable)
		same(t, unfenceable, len(got.Unfenceable))
		same(t, min(500-unfenceable, maxStuck), len(got.Stuck))
		if len(got.Stuck) > 0 && (got.Stuck[0].Remedy == "" || l.Stuck[0].Remedy != prose) {
			t.Errorf("the first remedy became %.20q, and the caller's %.20q", got.Stuck[0].Remedy, l.Stuck[0].Remedy)
		}
	}
}
