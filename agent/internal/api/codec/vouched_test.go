package codec

import (
	"strings"
	"testing"
)

func TestOnlyAddressesThatThePolicySeesAreVouchedFor(t *testing.T) {
	for spelling, want := range map[string]int{
		`"addresses":[`: 2, `"Addresses":[`: 0, `"addresses": [`: 0, `"addre\u0073ses":[`: 0, `"addresses":[],"ADDRESSES":[`: 0,
	} {
		object := EncodeLease(sampleLease(), sampleTime)
		object.Annotations[RecordAnnotation] = strings.Replace(object.Annotations[RecordAnnotation], `"addresses":[`, spelling, 1)
		read := must(DecodeLease(object))
		rewritten := must(DecodeLease(EncodeLease(read, sampleTime)))
		if a, b := read.Released[0].Addresses, rewritten.Released[0].Addresses; len(a) != want || len(b) != want {
			t.Errorf("%s gives %v, and %v once a controller has rewritten it; want %d", spelling, a, b, want)
		}
	}
}
