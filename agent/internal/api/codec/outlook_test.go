package codec

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestOutlookIsAnAdditionToTheRecord(t *testing.T) {
	l := sampleLease()
	l.Outlook = core.Outlook{Backstop: core.BackstopWatchdog, Unheard: []core.Silence{{Node: "node-b", Age: time.Second}}}
	lease := EncodeLease(l, sampleTime)
	const stored = `"outlook":{"backstop":"watchdog","unheard":[{"node":"node-b","ageNs":1000000000}]}`
	if record := lease.Annotations[RecordAnnotation]; !strings.Contains(record, stored) {
		t.Errorf("%s is not in %s", stored, record)
	}
	same(t, l, must(DecodeLease(lease)))

	l.Outlook.Unheard[0].Node = "node\x1b[2J"
	if _, err := DecodeLease(EncodeLease(l, sampleTime)); !errors.Is(err, ErrMalformed) {
		t.Errorf("a name with an escape code gave %v", err)
	}
}
