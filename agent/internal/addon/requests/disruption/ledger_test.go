package disruption

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLedgerOfVersion1Opens(t *testing.T) {
	got, err := decodeSlots(`{"version":1,"later":true,"slots":[{"request":"r","node":"n","nodeUID":"u","ordered":true,"since":"2026-01-02T03:04:05Z","boot":"b","reboot":true,"verdicts":2}]}`)
	want := []Slot{{"r", "n", "u", true, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), "b", true, 2}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A ledger that was taken for an empty one would end every hold, and free the whole budget.
func TestUnreadableLedgerIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"slots":{}}`: "newer picket", `{"slots":[]}`: "no version", `{"version":1,"slots":[`: "malformed", `null`: "no version",
	} {
		if _, err := decodeSlots(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
