package codec

import (
	"errors"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

func withEtcd(l core.Lease) core.Lease {
	l.Etcd = core.EtcdAnswer{Question: "Q7", Health: core.EtcdVoting, Member: "8e9e05c52164694d", Voters: 3, Membership: "1f0c", Problem: "none"}
	return l
}

func withRequest(s core.Stored) core.Stored {
	s.Requested = true
	return s
}

func TestAnAnswerAboutEtcdIsChecked(t *testing.T) {
	want := withEtcd(sampleLease())
	want.Etcd.Voters = -1
	if _, err := DecodeLease(EncodeLease(want, sampleTime)); !errors.Is(err, ErrMalformed) {
		t.Errorf("a negative count of voters gave %v", err)
	}
}
