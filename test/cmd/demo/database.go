package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/postgres"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

// database is PostgreSQL on a volume that is served from across the switch.
type database struct {
	*postgres.Database
	dir     string
	storage *labcsi.Driver
}

func (d *database) start(ctx context.Context, c *lab.Cluster, ns *lab.Namespace, on *lab.Node) (*lab.Workload, error) {
	if err := stage("Starting PostgreSQL on "+on.Name+", on ext4 over NBD (the first run fetches it)", func() (err error) {
		if d.dir, err = os.MkdirTemp("", "picket-demo-"); err != nil {
			return err
		}
		if d.storage, err = labcsi.Start(ctx, c, d.dir); err != nil {
			return err
		}
		if d.Database, err = postgres.Start(ctx, c, ns, d.storage, on); err != nil {
			return err
		}
		return product.WaitFenceable(ctx, c, d.Writer)
	}); err != nil {
		return nil, err
	}
	return d.Writer, stage(fmt.Sprintf("Starting %d clients that record each acknowledged commit", postgres.Clients), func() error {
		return d.StartClients(ctx, slices.DeleteFunc(c.Nodes(), func(n *lab.Node) bool { return n == on }))
	})
}

func (d *database) recovery() moment {
	return moment{"commit", func(context.Context) (string, error) {
		node, err := d.Moved()
		if err != nil {
			return "", err
		}
		return "PostgreSQL has recovered on " + node + ", and every client commits again", nil
	}}
}

func (d *database) conclude(ctx context.Context, _ time.Time) error {
	var tally postgres.Tally
	if err := stage("Crashing PostgreSQL, and checking what is on its disk", func() (err error) {
		tally, err = d.Audit(ctx)
		return err
	}); err != nil {
		return err
	}
	fmt.Printf("The old server acknowledged %d commits, and the new one %d. None is lost.\n", tally.Before, tally.After)
	fmt.Println("e2fsck and pg_amcheck find no damage.")
	return nil
}

func (d *database) close() (err error) {
	if d.storage != nil {
		err = d.storage.Close()
	}
	return errors.Join(err, os.RemoveAll(d.dir))
}
