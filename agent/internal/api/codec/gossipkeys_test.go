package codec

import (
	"errors"
	"testing"
)

const sampleKeyRing = "9c1d5f2c00ab77e0"

func TestRecordCarriesAKeyRing(t *testing.T) {
	lease := sampleLease()
	lease.KeyRing = sampleKeyRing
	same(t, lease, must(DecodeLease(EncodeLease(lease, sampleTime))))

	lease.KeyRing = "two words"
	if _, err := DecodeLease(EncodeLease(lease, sampleTime)); !errors.Is(err, ErrMalformed) {
		t.Errorf("got %v, want it malformed", err)
	}
}
