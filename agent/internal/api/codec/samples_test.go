package codec

import (
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

var create = flag.Bool("create", false, "write the golden files that do not exist yet")

var sampleTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func sampleTiming() core.Timing {
	return core.Timing{
		Term: 5 * time.Second, Margin: time.Second, Heartbeat: 500 * time.Millisecond,
		Suspect: 1500 * time.Millisecond, Renewal: 10 * time.Second, Grace: 12 * time.Second,
	}
}

func sampleJury() core.Jury {
	return core.Jury{{Node: "node-b", ID: "juror-b", Zone: "west"}, {Node: "node-c", ID: "juror-c"}}
}

func sampleHeartbeat() Message {
	return Message{Heartbeat: &core.Heartbeat{
		Node: "node-a", Echo: core.Echo{Epoch: 1<<64 - 1, Sent: 90e9}, Committed: core.Stamp{Lease: "lease-a", Revision: 41},
		Fence: core.ReasonIsolated, Named: true, Armed: true, Trouble: core.TroubleAPI | core.TroubleKubelet, Suspect: 1500 * time.Millisecond,
	}}
}

func sampleReply() Message {
	return Message{Reply: &core.Reply{
		Node: "node-b", Juror: "juror-b", Echo: core.Echo{Epoch: 7, Sent: 90e9}, Granted: true, Ahead: 44,
		Trouble: core.TroubleGossip | core.TroubleRefused, CommitAge: time.Second, KubeletAge: 2 * time.Second,
	}}
}

func sampleLease() core.Lease {
	return core.Lease{UID: "lease-a", Version: "977", Record: core.Record{
		Self: core.Self{
			Node: "node-a", NodeUID: "node-uid", BootID: "boot-a", AgentPod: "agent-pod", Zone: "east",
			Address: netip.MustParseAddrPort("[fd00::a]:7958"), KeyID: "5f2c",
		},
		State: core.Revoked, Reason: core.ReasonIsolated, Detail: "pod-3 is stuck", Revision: 42, Renewed: 41,
		Timing: sampleTiming(), Jury: sampleJury(), Spared: []core.PodUID{"pod-1"},
		Held: true, Incomplete: true, WouldFence: core.ReasonLeaseLost, Trouble: core.TroubleGossip, KubeletAge: time.Second,
		Fences: 2, Settling: core.ReasonLeftovers, Spent: []core.PodUID{"pod-2"}, Juror: "juror-a",
		Reports: []core.Report{{
			Node: "node-b", Reason: core.ReasonKubeletSilent,
			Heard: core.Stamp{Lease: "lease-b", Revision: 8}, Vote: core.Stamp{Lease: "lease-b", Revision: 9},
		}},
		Released: []core.ReleasedPod{{
			UID: "pod-2", Addresses: []netip.Addr{netip.MustParseAddr("10.244.1.5"), netip.MustParseAddr("fd01::5")},
			Volumes: []core.VolumeName{"kubernetes.io/csi/disk.example.com^vol-1"}, Deleted: true,
		}},
	}}
}

func sampleState() core.Stored {
	return core.Stored{
		BootID: "boot-a", Ceiling: 1024, Committed: core.Stamp{Lease: "lease-a", Revision: 41}, CommittedAt: 80e9,
		Offer: core.Offer{Armed: true, Timing: sampleTiming(), Jury: sampleJury(), Spared: []core.PodUID{"pod-1"}},
		Bond:  core.Bond{Armed: true, Timing: sampleTiming(), Juries: []core.Jury{sampleJury(), nil}, Spared: []core.PodUID{"pod-1"}},
		Fence: core.ReasonIsolated, Orphaned: true, Fences: 2,
		Pods:   []core.Pod{{UID: "pod-1", Mode: core.ModePause, Pinned: true, Owned: true, PauseLimit: 19 * time.Second}},
		Banned: []core.PodUID{"pod-2"}, Juror: "juror-a",
		Subjects: []core.StoredSubject{{Node: "node-b", Vote: core.Stamp{Lease: "lease-b", Revision: 9}}},
	}
}

func sampleContacts() Contacts {
	return Contacts{
		Node: "node-uid", Zone: "east", Address: netip.MustParseAddr("10.0.0.1"),
		Peers:      map[core.NodeName]netip.AddrPort{"node-b": netip.MustParseAddrPort("10.0.0.2:7958")},
		APIServers: []string{"10.0.0.9:6443"}, Keys: [][]byte{make([]byte, 32)},
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{})); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// must fails the test by panicking, which lets it wrap a call.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// golden returns a file that a release has written, and checks that this one
// writes the same. Such a file is never changed: a new format gets a new one.
func golden(t *testing.T, name string, encoded []byte) []byte {
	t.Helper()
	path := filepath.Join("testdata", name)
	if _, err := os.Stat(path); err != nil && *create {
		if err := os.WriteFile(path, encoded, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	data := must(os.ReadFile(path))
	same(t, string(data), string(encoded))
	return data
}

func TestGoldenFiles(t *testing.T) {
	for name, m := range map[string]Message{"heartbeat.v1.json": sampleHeartbeat(), "reply.v1.json": sampleReply()} {
		same(t, m, must(DecodeMessage(golden(t, name, EncodeMessage(m)))))
	}

	var lease coordinationv1.Lease
	data := golden(t, "lease.v1.json", must(json.MarshalIndent(EncodeLease(sampleLease(), sampleTime), "", "  ")))
	if err := json.Unmarshal(data, &lease); err != nil {
		t.Fatal(err)
	}
	same(t, sampleLease(), must(DecodeLease(&lease)))

	golden(t, "state.v1.json", must(stateFile.encode(new(sampleState()))))
	same(t, sampleState(), *must(LoadState("testdata/state.v1.json")))
	golden(t, "contacts.v1.json", must(contactsFile.encode(new(sampleContacts()))))
	same(t, sampleContacts(), must(LoadContacts("testdata/contacts.v1.json")))
}

// A field that is added to the core's types joins a format, so it needs a place
// in a golden file, and a check.
func TestSamplesSetEveryField(t *testing.T) {
	var walk func(path string, v reflect.Value)
	walk = func(path string, v reflect.Value) {
		switch {
		case v.IsZero():
			t.Errorf("no sample sets %s", path)
		case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
			walk(path, v.Index(0))
		case v.Kind() == reflect.Struct && v.Type().PkgPath() != "net/netip":
			for field, value := range v.Fields() {
				walk(path+"."+field.Name, value)
			}
		}
	}
	for _, sample := range []any{*stoppedHeartbeat().Heartbeat, *resumeReply().Reply, steadyLease(), devicesState(), sampleContacts()} {
		walk(reflect.TypeOf(sample).Name(), reflect.ValueOf(sample))
	}
}
