package requests

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/addon"
	"github.com/picket-dev/picket/agent/internal/api/kube"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/config"
)

// The time between two passes, unless a request changes: while a node is fencing, while
// any request stands, and otherwise. The last finds a slot that a dying replica left.
const (
	busyPause = 500 * time.Millisecond
	calmPause = 5 * time.Second
	idlePause = 2 * time.Minute
	// leastPause bounds the load that a stream of changes can cause.
	leastPause = 100 * time.Millisecond
)

// controller admits requests and reports on them, in one replica. All of its state that
// matters is in the API, so replicas need no leader, and any of them may stall or die
// between two calls.
type controller struct {
	addon.Host
	policy  func() config.Requests
	all     kube.Resource[Request]
	metrics *metrics
	// judged says when the budget last gave its verdict on each request. Only one
	// goroutine uses it.
	judged map[types.UID]judgement
}

// InController deals with requests until ctx ends. It waits for a CRD or a right that is missing.
func InController(ctx context.Context, host addon.Host, currentConfig func() config.Config) error {
	c := &controller{
		Host: host, policy: func() config.Requests { return currentConfig().Requests },
		all: API(host.Client, metav1.NamespaceAll), metrics: newMetrics(host.Registry), judged: map[types.UID]judgement{},
	}
	changed := make(chan struct{}, 1)
	wake := func(*Request) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	go c.all.Mirror(ctx, metav1.ListOptions{}, kube.Handler[Request]{Replace: func([]*Request) { wake(nil) }, Update: wake, Delete: wake})

	for told := ""; clock.Sleep(ctx, leastPause); {
		pause, err := c.safePass(ctx)
		switch {
		case err == nil:
			told = ""
		case kube.Classify(err) == kube.Conflict:
			// Another replica wrote first.
			pause = 0
		case ctx.Err() == nil:
			c.metrics.errors.Inc()
			if err.Error() != told {
				told = err.Error()
				c.Log.Warn("Cannot deal with requested fences yet", "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(pause + rand.N(pause/4+leastPause)):
		}
	}
	return nil
}

// safePass keeps a bug here from ending the process that releases pods.
func (c *controller) safePass(ctx context.Context) (pause time.Duration, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			pause, err = calmPause, fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return c.pass(ctx)
}
