package codec

import (
	"bytes"
	"errors"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

const samplePublicKey = "hSDwCYkwp1R0i33ctD73Wg2_Og0mOBr066SpjqqbTmo"

func withKey(lease core.Lease) core.Lease {
	lease.PublicKey = samplePublicKey
	return lease
}

func TestKeyringFile(t *testing.T) {
	sample := Keyring{Private: bytes.Repeat([]byte{7}, NodeKeySize), Peers: map[core.NodeName]core.PublicKey{"node-b": samplePublicKey, "node-c": ""}}
	golden(t, "keyring.v1.json", must(keyringFile.encode(&sample)))
	same(t, sample, *must(LoadKeyring("testdata/keyring.v1.json")))
	if _, err := keyringFile.encode(&Keyring{Private: []byte("short")}); !errors.Is(err, ErrMalformed) {
		t.Errorf("a short key gave %v", err)
	}
}

func TestLeaseCarriesOnlyAWholePublicKey(t *testing.T) {
	lease := withKey(sampleLease())
	same(t, lease, must(DecodeLease(EncodeLease(lease, sampleTime))))
	lease.PublicKey = lease.PublicKey[4:]
	if _, err := DecodeLease(EncodeLease(lease, sampleTime)); !errors.Is(err, ErrMalformed) {
		t.Errorf("a short key gave %v", err)
	}
}
