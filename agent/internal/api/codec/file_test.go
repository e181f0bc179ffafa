package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/picket-dev/picket/agent/internal/core"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStateIsSavedAndReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folder", "state")
	same(t, nil, must(LoadState(path)))
	for _, s := range []core.Stored{sampleState(), {}} {
		succeed(t, SaveState(path, s))
		same(t, &s, must(LoadState(path)))
	}
	same(t, 1, len(must(os.ReadDir(filepath.Dir(path)))))
}

func TestContactsAreReadableByTheOwnerAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "contacts")
	same(t, Contacts{}, must(LoadContacts(path)))
	succeed(t, os.WriteFile(path, nil, 0o644))
	succeed(t, SaveContacts(path, sampleContacts()))
	same(t, 0o600, must(os.Stat(path)).Mode())
	same(t, sampleContacts(), must(LoadContacts(path)))
}

func TestReaderNeverSeesHalfASave(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	succeed(t, SaveState(path, sampleState()))
	done := make(chan error)
	go func() {
		var err error
		for range 30 {
			err = errors.Join(err, SaveState(path, sampleState()))
		}
		done <- err
	}()
	for {
		select {
		case err := <-done:
			succeed(t, err)
			return
		default:
			if s, err := LoadState(path); s == nil {
				t.Fatalf("read nothing during a save: %v (saves: %v)", err, <-done)
			}
		}
	}
}

func TestDamageNeverChangesTheState(t *testing.T) {
	good := bytes.TrimSpace(must(stateFile.encode(new(sampleState()))))
	for i := range good {
		_, err := stateFile.decode(good[:i])
		requireTyped(t, err)
		for bit := range 8 {
			flipped := bytes.Clone(good)
			flipped[i] ^= 1 << bit
			// The case of a key in the envelope means nothing.
			if s, err := stateFile.decode(flipped); err == nil {
				same(t, sampleState(), *s)
			} else {
				requireTyped(t, err)
			}
		}
	}
}

// sealed gives any content a valid envelope, so that the checks behind the
// checksum are reached.
func sealed(kind string, content []byte) []byte {
	return fmt.Appendf(nil, `{"version":1,"later":0,"kind":%q,"sha256":%q,"data":%s}`, kind, checksum(content), content)
}

func TestLoadState(t *testing.T) {
	for content, want := range map[string]error{
		string(sealed("state", []byte(`{"later":1}`))):             nil,
		string(sealed("state", []byte(`{"bond":{"armed":true}}`))): ErrMalformed,
		string(sealed("contacts", []byte(`{}`))):                   ErrMalformed,
		"":                                                         ErrMalformed,
		`{"version":3,"kind":7}`:                                   ErrNewer,
		string(make([]byte, maxFile+1)):                            ErrOversized,
	} {
		path := filepath.Join(t.TempDir(), "state")
		succeed(t, os.WriteFile(path, []byte(content), 0o600))
		if s, err := LoadState(path); !errors.Is(err, want) || (s == nil) != (want != nil) {
			t.Errorf("%.150q: got %v, %v; want %v", content, s, err, want)
		}
	}
	if _, err := LoadState(t.TempDir()); err == nil {
		t.Error("a file that cannot be read passed for a missing one")
	}
}

func TestRefusedSaveKeepsTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	succeed(t, SaveState(path, sampleState()))
	for _, damage := range []func(*core.Stored){
		func(s *core.Stored) { s.Ceiling = 1 << 53 },
		func(s *core.Stored) { s.CommittedAt = -1 },
		func(s *core.Stored) { s.Offer.Timing = core.Timing{} },
		func(s *core.Stored) { s.Bond.Juries[0][1] = s.Bond.Juries[0][0] },
		func(s *core.Stored) { s.Pods[0].Mode = "" },
		func(s *core.Stored) { s.Subjects = append(s.Subjects, core.StoredSubject{Node: "node-b"}) },
	} {
		s := sampleState()
		damage(&s)
		requireTyped(t, SaveState(path, s))
	}
	requireTyped(t, SaveContacts(path, Contacts{Keys: [][]byte{[]byte("short")}}))
	requireTyped(t, SaveContacts(path, Contacts{Peers: map[core.NodeName]netip.AddrPort{"node-b": {}}}))
	same(t, sampleState(), *must(LoadState(path)))
}

func fuzzFile[T any](f *testing.F, format fileFormat[T], sample T) {
	f.Add(must(json.Marshal(sample)))
	f.Add(must(format.encode(&sample)))
	f.Add([]byte("{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, sealed(format.kind, data)} {
			if v, err := format.decode(file); err == nil {
				same(t, v, must(format.decode(must(format.encode(v)))))
			} else {
				requireTyped(t, err)
			}
		}
	})
}

func FuzzState(f *testing.F)    { fuzzFile(f, stateFile, sampleState()) }
func FuzzContacts(f *testing.F) { fuzzFile(f, contactsFile, sampleContacts()) }
