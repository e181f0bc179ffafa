package agent

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
)

func TestWhenASuspensionIsInForce(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		suspension *ownSuspension
		want       bool
	}{
		"no ConfigMap":            {readSuspension(nil, "a"), false},
		"an unreadable ConfigMap": {readSuspension(new(corev1.ConfigMap), "a"), true},
		"with no end":             {&ownSuspension{found: true}, true},
		"before its end":          {&ownSuspension{Suspension: codec.Suspension{Until: now.Add(time.Second)}, found: true}, true},
		"at its end":              {&ownSuspension{Suspension: codec.Suspension{Until: now}, found: true}, false},
	} {
		if got := c.suspension.at(now).InForce; got != c.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}
