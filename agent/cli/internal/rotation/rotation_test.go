package rotation

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

func keysOf(t *testing.T, secret *corev1.Secret) [][]byte {
	t.Helper()
	keys, err := gossipkey.Parse(secret.Data[gossipkey.SecretKey])
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func hears(listener, speaker [][]byte) bool {
	return slices.ContainsFunc(listener, func(key []byte) bool { return bytes.Equal(key, speaker[0]) })
}

func TestNodesOneStepApartHearEachOther(t *testing.T) {
	for _, list := range [][]byte{gossipkey.New(), append(gossipkey.New(), gossipkey.New()...)} {
		secret := &corev1.Secret{Data: map[string][]byte{gossipkey.SecretKey: list, "other": []byte("kept")}}
		first := keysOf(t, secret)
		for step := 1; step <= 3; step++ {
			before := keysOf(t, secret)
			_, last := advance(secret, slices.Clone(before))
			after := keysOf(t, secret)
			if !hears(before, after) || !hears(after, before) || gossipkey.RingID(before) == gossipkey.RingID(after) || last != (step == 3) {
				t.Fatalf("step %d went from %x to %x, last %t", step, before, after, last)
			}
		}
		if keys := keysOf(t, secret); len(keys) != 1 || hears(first, keys) || len(secret.Annotations) > 0 || string(secret.Data["other"]) != "kept" {
			t.Errorf("it ends as %v", secret)
		}
	}
}

func TestWhoIsWaitedFor(t *testing.T) {
	lease := func(name core.NodeName, ring string, state core.State, reason core.Reason) *coordinationv1.Lease {
		return codec.EncodeLease(core.Lease{Record: core.Record{
			Self: core.Self{Node: name, KeyID: "key", KeyRing: ring}, State: state, Reason: reason, Timing: config.Default().Timing,
		}}, time.Now())
	}
	current := lease("a", "new", core.Armed, "")
	broken := lease("b", "new", core.Armed, "")
	broken.Annotations = nil
	for name, c := range map[string]struct {
		other *coordinationv1.Lease
		skip  []string
		want  string
	}{
		"current":    {other: lease("b", "new", core.Disarmed, core.ReasonDryRun)},
		"stopped":    {other: lease("b", "old", core.Disarmed, core.ReasonStopped)},
		"skipped":    {other: lease("b", "old", core.Armed, ""), skip: []string{"b"}},
		"behind":     {other: lease("b", "old", core.Armed, ""), want: "keys: b"},
		"a juror":    {other: lease("b", "old", core.Disarmed, core.ReasonDryRun), want: "keys: b"},
		"no keys":    {other: lease("b", "", core.Armed, ""), want: "keys: b"},
		"unreadable": {other: broken, want: "cannot be read"},
		"nobody":     {other: current, skip: []string{"a"}, want: "no agent"},
	} {
		_, err := laggards([]*coordinationv1.Lease{current, c.other}, c.skip, "new")
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
