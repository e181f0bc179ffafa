package e2e

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/postgres"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

func init() {
	register(
		scenario{name: "local-patroni", shape: five, build: postgres.FetchPatroni, run: localPatroni, soak: true},
		scenario{name: "local-patroni-control", shape: plain, build: postgres.FetchPatroni, run: localPatroniControl, soak: true},
	)
}

// A Patroni primary on a local volume is cut off until its replica has taken over. It is
// frozen before it can demote itself, so it must be restarted and not thawed.
func localPatroni(e *env) {
	f := startPatroniFailover(e)
	defer f.close()
	old := f.Primary.Writer

	f.cutUntilPromoted()
	// Kubernetes would mark the pod too, but only some 50 s after the cut.
	if pod := e.firstPod(old); pod != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		e.Error("the old primary's pod is ready while its node is cut off")
	}
	f.healUntilDemoted()

	restarted, err := old.Await(e.ctx, "a write by a new process", func(r witness.Record) bool { return r.By != old.First })
	e.ok(err)
	if restarted.By.PodUID != old.First.PodUID {
		e.Errorf("%s was replaced by %s, want it restarted in place", old.First, restarted.By)
	}
	if last, _ := e.witness(old).Where(func(r witness.Record) bool { return r.By == old.First }).Last(); last.Time.After(f.stillReplica) {
		e.Errorf("%s ran at %s, after the promotion", old.First, last.Time.Format(time.StampMilli))
	}
	_, err = e.WaitPods(e.ctx, e.ns.Name, "app="+old.Name, 1)
	e.ok(err)
}

// Without picket the same primary runs on, and demotes itself before its lock runs out.
func localPatroniControl(e *env) {
	f := startPatroniFailover(e)
	defer f.close()
	e.untouched(f.Primary.Writer)
	f.cutUntilPromoted()
	f.healUntilDemoted()
}

// patroniFailover is a Patroni pair, and clients that never give up on its first primary.
type patroniFailover struct {
	*postgres.Patroni
	e           *env
	clients     []*postgres.Committer
	stopClients func()
	// stillReplica is the last moment at which the replica is known not to have been promoted.
	stillReplica time.Time
}

func startPatroniFailover(e *env) *patroniFailover {
	pair, err := postgres.StartPatroni(e.ctx, e.Cluster, e.ns, e.node(4), e.node(5), postgres.PatroniFastest)
	e.ok(err)
	e.step("the replica follows the primary")
	e.unreleased(pair.Primary.Writer, pair.Replica.Writer)
	e.untouched(pair.Replica.Writer)
	f := &patroniFailover{Patroni: pair, e: e}
	f.clients, f.stopClients = pair.Primary.KeepCommitting(e.ctx)
	return f
}

func (f *patroniFailover) close() {
	f.stopClients()
	if err := f.Close(f.e.ctx); err != nil {
		f.e.Error(err)
	}
}

func (f *patroniFailover) cutUntilPromoted() {
	e := f.e
	for _, client := range f.clients {
		e.until("commits over "+client.Kind, func() error {
			if time.Since(client.Acknowledged()) > time.Second {
				return errors.New("none was acknowledged lately")
			}
			return nil
		})
	}
	e.hold(term)
	f.stillReplica = time.Now()
	e.ok(e.Isolate(e.Node(f.Primary.Writer.First.Node)))
	e.step("cut")
	e.until("the replica to be promoted", func() error {
		asked := time.Now()
		replica, err := f.Replica.InRecovery(e.ctx)
		if replica {
			f.stillReplica = asked
			return errors.New("it is in recovery")
		}
		return err
	})
	e.until("a commit on the new primary", func() error { return f.Replica.Commit(e.ctx) })
	e.step("the replica is promoted, and has taken a commit")
}

// healUntilDemoted demands that the old primary comes back read-only, and has
// acknowledged nothing since the promotion.
func (f *patroniFailover) healUntilDemoted() {
	e := f.e
	defer func() {
		for _, client := range f.clients {
			if lead := f.stillReplica.Sub(client.Acknowledged()); lead < 0 {
				e.Errorf("the old primary acknowledged a commit over %s %s after the promotion", client.Kind, -lead)
			} else {
				e.Logf("its last commit over %s was %s before the promotion", client.Kind, lead.Round(time.Millisecond))
			}
		}
	}()
	e.ok(e.Restore(e.ctx))
	e.step("healed")
	e.until("the old primary to be read-only", func() error {
		readOnly, err := f.Primary.InRecovery(e.ctx)
		if err == nil && !readOnly {
			return lab.Fatal(errors.New("it answers as a primary"))
		}
		return err
	})
	e.step("the old primary is read-only")
	// The clients go on for a few of Patroni's rounds, in which it could change its mind.
	e.hold(6 * time.Second)
	e.ok(f.Replica.Commit(e.ctx))
}
