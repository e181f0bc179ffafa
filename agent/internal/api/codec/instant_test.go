package codec

import (
	"encoding/json"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// These samples add the fields that shorten waits, and the term that takes version 2.

func stoppedHeartbeat() Message {
	m := bootHeartbeat()
	m.Heartbeat.Stopped = true
	return m
}

func steadyLease() core.Lease {
	l := gapsLease()
	l.APISteadyFor = time.Hour
	return l
}

func devicesState() core.Stored {
	s := runtimeState()
	s.Pods[0].OwnDevices = true
	return s
}

func TestGoldenFilesForShorterWaits(t *testing.T) {
	same(t, stoppedHeartbeat(), must(DecodeMessage(golden(t, "heartbeat-stopped.v1.json", EncodeMessage(stoppedHeartbeat())))))

	instant, state := sampleLease(), devicesState()
	instant.Timing.Term, state.Bond.Timing.Term = 600*time.Millisecond, 600*time.Millisecond
	for name, want := range map[string]core.Lease{"lease-steady.v1.json": steadyLease(), "lease-instant.v2.json": instant} {
		var lease coordinationv1.Lease
		if err := json.Unmarshal(golden(t, name, must(json.MarshalIndent(EncodeLease(want, sampleTime), "", "  "))), &lease); err != nil {
			t.Fatal(err)
		}
		same(t, want, must(DecodeLease(&lease)))
	}
	golden(t, "state-instant.v2.json", must(stateFile.encode(&state)))
	same(t, state, *must(LoadState("testdata/state-instant.v2.json")))
}
