package codec

import (
	"encoding/json"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/core"
)

// fullLease also sets the fields that joined version 1 after its first release.
func fullLease() core.Lease {
	l := withKey(withEtcd(sampleLease()))
	l.KeyRing, l.Priority = sampleKeyRing, 1000
	l.Outlook = core.Outlook{Backstop: core.BackstopGuard, Unheard: []core.Silence{{Node: "node-b", Age: time.Second}}}
	return l
}

func fullState() core.Stored {
	s := withRequest(sampleState())
	s.Pods[0].Priority = -10
	return s
}

func TestGoldenFilesWithEveryField(t *testing.T) {
	var lease coordinationv1.Lease
	if err := json.Unmarshal(golden(t, "lease-full.v1.json", must(json.MarshalIndent(EncodeLease(fullLease(), sampleTime), "", "  "))), &lease); err != nil {
		t.Fatal(err)
	}
	same(t, fullLease(), must(DecodeLease(&lease)))
	golden(t, "state-full.v1.json", must(stateFile.encode(new(fullState()))))
	same(t, fullState(), *must(LoadState("testdata/state-full.v1.json")))
}
