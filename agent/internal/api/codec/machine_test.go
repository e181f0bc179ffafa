package codec

import (
	"encoding/json"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// These samples add the fields about a node's boot, kernel and runtimes.

func bootHeartbeat() Message {
	m := resumeHeartbeat()
	m.Heartbeat.Booting = true
	return m
}

func gapsLease() core.Lease {
	l := resumeLease()
	l.Outlook.Gaps = []core.Gap{{Reason: core.ReasonNoBootHold, Detail: "it does not run systemd"}}
	return l
}

func runtimeState() core.Stored {
	s := resumeState()
	s.Pods[0].OwnRuntime, s.Pods[0].Finished = true, true
	s.Survey.Inside, s.Survey.Outside = []core.PodUID{"pod-1"}, []core.PodUID{"pod-5"}
	return s
}

func TestGoldenFilesForTheMachine(t *testing.T) {
	same(t, bootHeartbeat(), must(DecodeMessage(golden(t, "heartbeat-boot.v1.json", EncodeMessage(bootHeartbeat())))))
	var lease coordinationv1.Lease
	if err := json.Unmarshal(golden(t, "lease-gaps.v1.json", must(json.MarshalIndent(EncodeLease(gapsLease(), sampleTime), "", "  "))), &lease); err != nil {
		t.Fatal(err)
	}
	same(t, gapsLease(), must(DecodeLease(&lease)))
	golden(t, "state-runtime.v1.json", must(stateFile.encode(new(runtimeState()))))
	same(t, runtimeState(), *must(LoadState("testdata/state-runtime.v1.json")))
}
