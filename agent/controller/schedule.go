package controller

import (
	"context"
	"errors"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// tick is how often waits are checked.
const tick = 100 * time.Millisecond

// schedule starts the looks that the queue allows, on news and on every tick.
func (r *replica) schedule(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for clock.Sleep(ctx, r.startLooks(ctx)) {
		r.turnedAt.Store(int64(clock.Now()))
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-ticker.C:
		}
	}
}

func (r *replica) startLooks(ctx context.Context) (rest time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, look := range r.queue.Next(clock.Now()) {
		go r.lookAt(ctx, look)
	}
	return r.queue.Rest()
}

func (r *replica) lookAt(ctx context.Context, look core.Look) {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := core.LookResult{Outcome: core.OK}
	switch err := r.act(request, look, &result); {
	case errors.Is(err, errNoNode):
		result.Outcome = core.Missing
	case kube.Classify(err) == kube.Conflict:
		result.Outcome = core.Conflict
	case err != nil:
		result.Outcome = core.Failed
		r.metrics.errors.Inc()
		r.log.Warn("Cannot deal with a node yet", "node", look.Node, "error", err)
	}
	r.feed(func() { r.queue.Done(clock.Now(), look, result) })
}
