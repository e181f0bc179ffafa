package e2e

import (
	"context"
	"time"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/programs"
)

// withGuest has an emulated machine as node-3. The default profile leaves room for its stalls.
var withGuest = &shape{
	name:   "guest",
	config: lab.Config{Nodes: 3, Guest: true, EagerKubelets: true},
	build: func(ctx context.Context) error {
		_, err := programs.Guest(ctx)
		return err
	},
	install: func(e *env) {
		e.ok(product.Install(e.ctx, e.Cluster, "default"))
		e.settled()
	},
	settled: (*env).settled,
}

// guestStall is the longest stall that the default profile rides out.
const guestStall = 4 * time.Second

func (e *env) guest() *lab.Node { return e.node(3) }
