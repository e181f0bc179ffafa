package agent

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

func TestThirdCrashDisarmsForAMinute(t *testing.T) {
	n := &node{config: config.Default()}
	n.config.DryRun = true // It needs no guard.
	expect := func(after time.Duration, want core.Reason) {
		t.Helper()
		if got, _ := n.unfit(clock.Now().Add(after)); got != want {
			t.Errorf("after %v the reason is %q, want %q", after, got, want)
		}
	}
	n.noteCrashes(2)
	expect(0, "")
	n.noteCrashes(3)
	expect(0, core.ReasonCrashLoop)
	expect(50*time.Second, core.ReasonCrashLoop)
	expect(61*time.Second, "")
}
