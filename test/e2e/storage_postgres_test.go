package e2e

import (
	"github.com/picket-dev/picket/test/internal/postgres"
	"github.com/picket-dev/picket/test/internal/product"
)

func init() {
	register(scenario{name: "postgres", shape: five, build: postgres.Fetch, run: postgresFailover, soak: true})
}

// PostgreSQL loses its cable, and with it its volume, while clients commit.
func postgresFailover(e *env) {
	victim := e.node(5)
	db, err := postgres.Start(e.ctx, e.Cluster, e.ns, e.storage(), victim)
	e.ok(err)
	e.ok(db.StartClients(e.ctx, e.others(victim)))
	e.ok(product.WaitFenceable(e.ctx, e.Cluster, db.Writer))
	e.hold(term)

	e.ok(e.Isolate(victim))
	e.step("cut")
	_, err = db.Writer.AwaitReplacement(e.ctx)
	e.ok(err)
	e.until("every client to commit on the new server", func() error {
		_, err := db.Moved()
		return err
	})
	e.step("the clients commit again")
	e.healAndSettle()
	e.step("readmitted")
	_, err = e.witness(db.Writer).Ordered(db.Writer.First)
	e.ok(err)

	tally, err := db.Audit(e.ctx)
	e.Logf("%d commits were acknowledged before the failover, and %d after it", tally.Before, tally.After)
	e.ok(err)
}
