package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/internal/postgres"
	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const (
	picketGap  = "picket: a client's last commit to its next"
	cleanGap   = "a clean move: a client's last commit to its next"
	patroniGap = "Patroni: the cut to the first commit on the replica"
)

// contest is three databases in one cluster. Only the nodes of the first have an agent.
type contest struct {
	*relay
	storage *labcsi.Driver
	db      *postgres.Database
	timing  profileTiming
}

func measurePostgres(r *run) error {
	if err := errors.Join(postgres.Fetch(r.ctx), postgres.FetchPatroni(r.ctx)); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "picket-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	return r.withCluster(lab.Config{Nodes: 9}, func(r *run, c *lab.Cluster) (err error) {
		nodes, k := c.Nodes(), &contest{}
		if k.relay, err = newRelay(r, c, nodes[3], nodes[4:]); err != nil {
			return err
		}
		if k.storage, err = labcsi.Start(r.ctx, c, dir); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, k.storage.Close()) }()
		return k.hold(nodes[0], nodes[1], nodes[2])
	})
}

func (k *contest) hold(plainNode, first, second *lab.Node) error {
	pair, err := postgres.StartPatroni(k.ctx, k.Cluster, k.ns, first, second, postgres.PatroniDefaults)
	if err != nil {
		return err
	}
	defer func() { _ = pair.Close(k.ctx) }() // Its cluster ends next.
	plain, err := k.startDatabase("plain", plainNode)
	if err != nil {
		return err
	}
	if k.db, err = k.startDatabase("picket", k.victims[0]); err != nil {
		return err
	}
	// The label keeps the DaemonSet's agent off a node.
	if _, err := k.Kubectl(k.ctx, "label", "node", plainNode.Name, first.Name, second.Name, "picket.dev/agent=systemd"); err != nil {
		return err
	}
	if err := errors.Join(k.cordon(true, plainNode, first, second), k.Isolate(plainNode)); err != nil {
		return err
	}
	plainCut := time.Now()
	if k.timing, err = k.installPicket("default"); err != nil {
		return err
	}
	k.compare(picketGap, cleanGap)
	k.compare(picketGap, patroniGap)
	var group errgroup.Group
	group.Go(k.movePicket)
	group.Go(func() error { return k.promotePatroni(pair) })
	if err := group.Wait(); err != nil {
		return err
	}
	k.atMost(picketGap, (k.timing.Term+k.timing.Margin).Seconds()+k.spread(cleanGap).Median+1)

	tally, err := k.db.Audit(k.ctx)
	k.note("The clients had %d commits acknowledged. All are on the disk, and e2fsck and pg_amcheck find no damage: %t.", tally.Before+tally.After, err == nil)
	_, stayed := plain.Moved()
	k.note("Under plain Kubernetes, the database had moved %.0f s after the cut: %t.", time.Since(plainCut).Seconds(), stayed == nil)
	return err
}

func (k *contest) startDatabase(name string, on *lab.Node) (*postgres.Database, error) {
	ns, err := k.NewNamespace(k.ctx, name)
	if err != nil {
		return nil, err
	}
	db, err := postgres.Start(k.ctx, k.Cluster, ns, k.storage, on)
	if err != nil {
		return nil, err
	}
	return db, db.StartClients(k.ctx, []*lab.Node{k.home})
}

// movePicket takes turns between a cut and a clean move of the same pod.
func (k *contest) movePicket() error {
	pods := k.Client.CoreV1().Pods(k.db.Writer.Namespace)
	for range sized(k.run, 10, 1) {
		var lost *lab.Node
		if err := k.move(picketGap, func(from *lab.Node) error { lost = from; return k.Isolate(from) }); err != nil {
			return err
		}
		if err := k.rejoin(lost, append(k.agents(), k.Node(lab.ControlPlane), k.Node(lab.StorageHost)), true); err != nil {
			return err
		}
		if err := k.move(cleanGap, func(*lab.Node) error { return pods.Delete(k.ctx, k.db.Writer.First.Pod, metav1.DeleteOptions{}) }); err != nil {
			return err
		}
	}
	return k.cordon(false, k.victims...)
}

// move leaves one other node open to the database, and times its way there.
func (k *contest) move(figure string, strike func(from *lab.Node) error) error {
	writer := *k.db.Writer
	last, err := writer.LastRecord()
	if err != nil {
		return err
	}
	writer.First = last.By
	from := k.Node(last.By.Node)
	k.victims = append(slices.DeleteFunc(k.victims, func(n *lab.Node) bool { return n == from }), from)
	to, err := k.awaitReadmitted()
	if err != nil {
		return err
	}
	// A kubelet reports a new volume with its next status, which it sends every 10 s. So the moment must be a random one.
	if err := errors.Join(k.cordon(true, k.agents()...), k.cordon(false, to), product.WaitFenceable(k.ctx, k.Cluster, &writer), k.sleep(rand.N(10*time.Second))); err != nil {
		return err
	}
	if err := strike(from); err != nil {
		return err
	}
	var gap time.Duration
	if err := lab.Until(k.ctx, "a commit on "+to.Name, func() (err error) {
		// The log is long, and reading it takes CPU from what is measured.
		if gap, err = k.db.Gap(from.Name, to.Name); err != nil {
			_ = k.sleep(time.Second) // Until sees the end.
		}
		return err
	}); err != nil {
		return err
	}
	k.addTime(figure, seconds, gap)
	k.logf("%s: %.2f", figure, gap.Seconds())
	return nil
}

// promotePatroni cuts off whichever member is the primary, at a random point of Patroni's loop.
func (k *contest) promotePatroni(pair *postgres.Patroni) error {
	primary, replica := pair.Primary, pair.Replica
	for range sized(k.run, 10, 1) {
		if err := errors.Join(primary.AwaitFollower(k.ctx), k.sleep(rand.N(postgres.PatroniDefaults.LoopWait))); err != nil {
			return err
		}
		node, cut := k.Node(primary.Writer.First.Node), time.Now()
		world := []*lab.Node{k.Node(replica.Writer.First.Node), k.Node(lab.ControlPlane)}
		if err := k.Cut(node, world...); err != nil {
			return err
		}
		committed, err := replica.AwaitCommit(k.ctx)
		if err != nil {
			return fmt.Errorf("the replica was not promoted: %w", err)
		}
		k.addTime(patroniGap, seconds, committed.Sub(cut))
		k.logf("%s: %.2f", patroniGap, committed.Sub(cut).Seconds())
		if err := k.Heal(node, world...); err != nil {
			return err
		}
		primary, replica = replica, primary
	}
	return nil
}
