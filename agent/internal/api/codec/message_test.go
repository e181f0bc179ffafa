package codec

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

func TestLargestMessagesFitOneDatagram(t *testing.T) {
	node, id := core.NodeName(strings.Repeat("n", maxName)), strings.Repeat("i", maxID)
	echo := core.Echo{Epoch: math.MaxUint64, Sent: maxInstant}
	for _, m := range []Message{
		{Heartbeat: &core.Heartbeat{
			Node: node, Echo: echo, Committed: core.Stamp{Lease: core.LeaseUID(id), Revision: maxRevision},
			Fence: core.Reason(id), Named: true, Armed: true, Trouble: math.MaxUint8, Suspect: maxTiming,
		}},
		{Reply: &core.Reply{
			Node: node, Juror: core.JurorID(id), Echo: echo, Granted: true, Ahead: maxRevision,
			Trouble: math.MaxUint8, CommitAge: math.MaxInt64, KubeletAge: math.MaxInt64,
		}},
	} {
		data := EncodeMessage(m)
		if len(data) >= 1100 {
			t.Errorf("%d bytes: %s", len(data), data)
		}
		same(t, m, must(DecodeMessage(data)))
	}
}

var messageCases = map[string]error{
	`{"version":1,"later":[1],"reply":{"node":"b","later":{},"trouble":128}}`: nil,
	`{"version":1,"heartbeat":{"node":"a","suspectNs":1,"fence":"Later"}}`:    nil,

	`{"version":2,"reply":"of another type"}`: ErrNewer,

	`{"version":1,"reply":{"node":"b"}}` + strings.Repeat(" ", maxMessage): ErrOversized,
	`{"version":1,"reply":{"node":"` + strings.Repeat("b", 254) + `"}}`:    ErrOversized,

	``:                                    ErrMalformed,
	`null`:                                ErrMalformed,
	`{"reply":{"node":"b"}}`:              ErrMalformed,
	`{"version":-1,"reply":{"node":"b"}}`: ErrMalformed,
	`{"version":1}`:                       ErrMalformed,
	`{"version":1,"reply":{}}`:            ErrMalformed,
	`{"version":1,"reply":{"node":"b"}}x`: ErrMalformed,

	`{"version":1,"reply":{"node":"b\n"}}`:                                                           ErrMalformed,
	`{"version":1,"reply":{"node":"b","granted":"yes"}}`:                                             ErrMalformed,
	`{"version":1,"reply":{"node":"b","commitAgeNs":-1}}`:                                            ErrMalformed,
	`{"version":1,"reply":{"node":"b","kubeletAgeNs":-1}}`:                                           ErrMalformed,
	`{"version":1,"reply":{"node":"b","echo":{"sentNs":-1}}}`:                                        ErrMalformed,
	`{"version":1,"reply":{"node":"b","echo":{"sentNs":9223372036854775807}}}`:                       ErrMalformed,
	`{"version":1,"reply":{"node":"b"},"heartbeat":{"node":"a","suspectNs":1}}`:                      ErrMalformed,
	`{"version":1,"reply":{"node":"b","ahead":9007199254740992}}`:                                    ErrMalformed,
	`{"version":1,"heartbeat":{"node":"a"}}`:                                                         ErrMalformed,
	`{"version":1,"heartbeat":{"node":"a","suspectNs":1,"committed":{"revision":9007199254740992}}}`: ErrMalformed,
}

func TestDecodeMessage(t *testing.T) {
	for text, want := range messageCases {
		m, err := DecodeMessage([]byte(text))
		if !errors.Is(err, want) || (m == Message{}) != (want != nil) {
			t.Errorf("%.100s: got %+v, %v; want %v", text, m, err, want)
		}
	}
}

func requireTyped(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrMalformed) && !errors.Is(err, ErrOversized) && !errors.Is(err, ErrNewer) {
		t.Fatalf("not a typed error: %v", err)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(EncodeMessage(sampleHeartbeat()))
	f.Add(EncodeMessage(sampleReply()))
	for text := range messageCases {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := DecodeMessage(data)
		if err != nil {
			requireTyped(t, err)
			return
		}
		same(t, m, must(DecodeMessage(EncodeMessage(m))))
	})
}
