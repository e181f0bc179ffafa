package guard

import (
	"time"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
)

// Lapse is a second deadline, for pods that depend on a link to another cluster. It
// binds a disarmed node too, and is no fence: from At, Order stands in for the current
// order, which the guard enforces while no agent is alive. The zero value is none.
type Lapse struct {
	At    time.Duration
	Order fence.Order
}

func (l Lapse) passed() bool { return l.At != 0 && boottime.Now() >= l.At }

// pending reports whether the guard must stay for it.
func (l Lapse) pending() bool { return l.At != 0 && !l.passed() }
