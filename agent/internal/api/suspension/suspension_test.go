package suspension

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/core"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func lasting(d time.Duration) codec.Suspension { return codec.Suspension{Until: noon.Add(d)} }

func TestSuspensionsCombine(t *testing.T) {
	var s Set
	expect := func(after time.Duration, want string) {
		t.Helper()
		var got string
		for _, node := range []core.NodeName{"a", "b", "c"} {
			if own, found := s.Of(node); found && InForce(own, noon.Add(after)) {
				got += string(node)
			}
		}
		if got != want {
			t.Errorf("after %s %q are suspended, want %q", after, got, want)
		}
	}
	s.Suspend("a", codec.Suspension{})
	s.Suspend("b", lasting(time.Minute))
	expect(0, "ab")
	expect(time.Minute, "a")
	s.Suspend(All, lasting(time.Hour))
	expect(time.Minute, "abc")
	expect(time.Hour, "a")
	s.Lift("b")
	expect(0, "ac")
	s.Suspend(All, codec.Suspension{})
	expect(1000*time.Hour, "abc")
	s.Suspend("c", lasting(time.Minute))
	s.Prune(noon.Add(time.Hour))
	if expect(time.Hour, "abc"); len(s.Nodes) != 1 {
		t.Errorf("pruning left %v", s.Nodes)
	}
	s.Lift(All)
	expect(0, "")
}

func TestSuspensionsFormat(t *testing.T) {
	const v1 = `{"version":1,"all":{"until":"2026-01-02T13:00:00Z","note":"switch"},"except":["b"],"nodes":{"a":{}}}`
	read := func(text string) (Set, error) {
		return Read(&corev1.ConfigMap{Data: map[string]string{Key: text}})
	}
	s, err := read(v1)
	if again, _ := codec.EncodeSuspensions(codec.Suspensions(s)); err != nil || again != v1 {
		t.Errorf("version 1 came back as %s, %v", again, err)
	}
	for text, want := range map[string]error{
		"": codec.ErrMalformed, `{"version":2}`: codec.ErrNewer, `{"version":1,"nodes":{"a\nb":{}}}`: codec.ErrMalformed,
		`{"version":1,"all":{"note":"` + strings.Repeat("x", 201) + `"}}`: codec.ErrOversized,
	} {
		if _, err := read(text); !errors.Is(err, want) {
			t.Errorf("%.40q gave %v, want %v", text, err, want)
		}
	}
}
