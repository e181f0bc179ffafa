package guard

import (
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
)

// A guard enforces whatever order it finds with a fired fence.
func TestDisarmingNeverShowsAFenceWithoutItsOrder(t *testing.T) {
	for name, before := range map[string]Post{
		"armed":   {Armed: true, Deadline: boottime.Now() + time.Hour},
		"latched": {Armed: true, Deadline: 1},
		"adopted": {Armed: true, Fenced: true},
	} {
		l := new(layout)
		before.OnExpiry = naming(1)
		new(poster).post(l, before, at(0))
		var o orders
		l.disarm(before.OnExpiry, func() time.Duration {
			if s, _ := l.snapshot(&o); s.is(fired) && !o.inForce(s).StopsAny() {
				t.Errorf("%s: the fence has lost its order", name)
			}
			return boottime.Now()
		})
		if s, err := l.snapshot(&o); err != nil || s.is(armed) || s.is(fired) || o.inForce(s).StopsAny() {
			t.Errorf("%s: it ends in state %x with %+v (%v)", name, s, o, err)
		}
	}
}
