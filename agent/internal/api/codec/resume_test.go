package codec

import (
	"encoding/json"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// These samples add the fields by which paused pods go on, or restart in place.

func resumeHeartbeat() Message {
	m := sampleHeartbeat()
	m.Heartbeat.Resume = true
	return m
}

func resumeReply() Message {
	m := sampleReply()
	m.Reply.Willing, m.Reply.Revoked, m.Reply.SteadyFor = true, true, time.Minute
	return m
}

func resumeLease() core.Lease {
	l := volumesLease()
	l.Tied = []core.PodUID{"pod-4"}
	return l
}

func resumeState() core.Stored {
	s := volumesState()
	s.Resumable, s.FencedAt, s.Pods[0].Tied, s.Subjects[0].Follows = true, 85e9, true, "lease-b"
	return s
}

func TestGoldenFilesForResuming(t *testing.T) {
	for name, m := range map[string]Message{"heartbeat-resume.v1.json": resumeHeartbeat(), "reply-resume.v1.json": resumeReply()} {
		same(t, m, must(DecodeMessage(golden(t, name, EncodeMessage(m)))))
	}
	var lease coordinationv1.Lease
	if err := json.Unmarshal(golden(t, "lease-resume.v1.json", must(json.MarshalIndent(EncodeLease(resumeLease(), sampleTime), "", "  "))), &lease); err != nil {
		t.Fatal(err)
	}
	same(t, resumeLease(), must(DecodeLease(&lease)))
	golden(t, "state-resume.v1.json", must(stateFile.encode(new(resumeState()))))
	same(t, resumeState(), *must(LoadState("testdata/state-resume.v1.json")))
}
