package protocol

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

const v1 = `{"version":1,"upstream":"multikueue","serial":7,"termNs":60000000000,"marginNs":10000000000,"confirmed":{"k":3}}`

func TestVersion1(t *testing.T) {
	want := Record{Version: 1, Upstream: "multikueue", Serial: 7, Timing: timing, Confirmed: map[Key]Attempt{"k": 3}}
	if got, err := Decode(map[string]string{Annotation: v1}); err != nil || !reflect.DeepEqual(got, want) || want.Encode() != v1 {
		t.Errorf("read %+v, %v, and wrote %s", got, err, want.Encode())
	}
	if got, err := Decode(nil); err != nil || got.Serial != 0 {
		t.Errorf("a Lease that was never renewed gave %+v, %v", got, err)
	}
}

func TestBadRecordsConfirmNothing(t *testing.T) {
	edit := func(old, to string) string { return strings.Replace(v1, old, to, 1) }
	for text, want := range map[string]string{
		"":                                   "unexpected end",
		edit(`"k":3`, `"k":-3`):              "cannot unmarshal",
		edit(`"version":1`, `"version":2`):   "newer",
		edit(`"version":1,`, ""):             "no version",
		edit(`"serial":7`, `"serial":0`):     "no serial",
		edit("60000000000", "1"):             "out of range",
		edit("60000000000", "9000000000000"): "out of range",
		edit("10000000000", "0"):             "out of range",
	} {
		got, err := Decode(map[string]string{Annotation: text})
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrNewer) != (want == "newer") || got.Confirmed != nil {
			t.Errorf("%s: got %+v, %v; want %q", text, got, err, want)
		}
	}
}
