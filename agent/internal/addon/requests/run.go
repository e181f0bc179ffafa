package requests

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/agent/internal/api/events"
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

// Options is what one replica needs.
type Options struct {
	// Client should serve nothing else, so that a release never waits behind a request.
	Client    *kube.Client
	Namespace string
	Policy    func() config.Requests
	Registry  prometheus.Registerer
	Log       *slog.Logger
}

// clerk is one replica's dealings with requests. All that matters is in the API, so
// replicas need no leader, and any of them may stall or die between two calls.
type clerk struct {
	Options
	all     kube.Resource[Request]
	events  *events.Recorder
	metrics *metrics
	// judged says when the budget last gave its verdict on each request. Only one
	// goroutine uses it.
	judged map[types.UID]judgement
}

func newClerk(o Options) (*clerk, error) {
	all, err := API(o.Client, metav1.NamespaceAll)
	return &clerk{
		Options: o, all: all, events: events.NewRecorder(o.Client, "picket-controller", o.Log),
		metrics: newMetrics(o.Registry), judged: map[types.UID]judgement{},
	}, err
}

// Run deals with requests until ctx ends. It waits for a CRD or a right that is missing.
func Run(ctx context.Context, o Options) error {
	c, err := newClerk(o)
	if err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	wake := func(*Request) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	go c.events.Run(ctx)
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
func (c *clerk) safePass(ctx context.Context) (pause time.Duration, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			pause, err = calmPause, fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return c.pass(ctx)
}
