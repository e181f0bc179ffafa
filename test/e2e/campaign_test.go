package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/picket-dev/picket/test/internal/labcsi"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// The defaults come from the environment, so that `make e2e RUN=campaign CAMPAIGN_SEED=7` sets them.
var (
	campaignSeed   = flag.String("campaign-seed", cmp.Or(os.Getenv("CAMPAIGN_SEED"), fmt.Sprint(rand.Uint32())), "the seed of the campaign's steps")
	campaignLength = flag.String("campaign-length", cmp.Or(os.Getenv("CAMPAIGN_LENGTH"), "30m"), "how long the campaign starts new steps")
)

const (
	// campaignMoveTime is how long a cut may last without moving its pods. It is many times what any takes.
	campaignMoveTime = 90 * time.Second
	// campaignDumps is how many failed steps have their logs saved at once, before restarts rotate them away.
	campaignDumps = 3
)

func init() {
	// The cluster is its own, so that no node starts with recent fences. A flag sets
	// the length and each wait has a limit, so the timeout is only a formality.
	register(scenario{
		name: "campaign", shape: withPicket("campaign", lab.Config{Nodes: 5, EagerKubelets: true}),
		run: runCampaign, soak: true, spoils: true, timeout: 24 * time.Hour,
	})
}

// campaign is a series of random faults under the same writers.
type campaign struct {
	e       *env
	writers []*campaignWriter
	// fences holds each node's count of recent fences, as of the last recovery.
	fences map[*lab.Node]int
	// restarts holds each container's restart count when its kubelet last started.
	restarts map[string]int32
}

type campaignWriter struct {
	*lab.Workload
	fenceMode, hasVolume bool
	// process is the one that wrote at the last recovery.
	process witness.Identity
}

// Random cuts, blips, blackouts and signals follow each other. No two processes of a
// writer may overlap, no bystander may be hurt, and the cluster must recover in full.
func runCampaign(e *env) {
	seed, seedErr := strconv.ParseUint(*campaignSeed, 10, 64)
	length, lengthErr := time.ParseDuration(*campaignLength)
	e.ok(errors.Join(seedErr, lengthErr))
	e.Logf("repeat these draws with CAMPAIGN_SEED=%d CAMPAIGN_LENGTH=%s", seed, length)
	c := &campaign{e: e, fences: map[*lab.Node]int{}, restarts: map[string]int32{}}
	c.startWriters()
	defer c.demandNoOverlap()
	e.ok(c.awaitRecovery())

	planner := newCampaignPlanner(c, seed)
	played, failed := map[campaignFault]int{}, 0
	began := time.Now()
	for number := 1; time.Since(began) < length; number++ {
		step := planner.next(float64(time.Since(began)) / float64(length))
		e.step(fmt.Sprintf("step %d: %s", number, step))
		played[step.fault]++
		if err := c.play(step); err != nil {
			e.Errorf("step %d (%s):\n%v", number, step, err)
			if failed++; failed <= campaignDumps {
				dir, err := e.Dump(fmt.Sprint("campaign-step-", number))
				e.Logf("its logs are in %s (%v)", dir, err)
			}
			// The lab helps the cluster back, so that one failure does not cost the other steps.
			e.ok(e.Restore(e.ctx))
			e.ok(c.awaitRecovery())
		}
	}
	e.Logf("%d steps failed, of these: %v", failed, played)

	if err := c.observe(nil, false, c.awaitFullRecovery); err != nil {
		e.Errorf("after the last step:\n%v", err)
	}
	e.step("fully recovered")
}

// startWriters gives each node a Deployment and a StatefulSet. Of the latter,
// one is in mode fence and one has a network volume.
func (c *campaign) startWriters() {
	e := c.e
	const fenceMode, withDisk = "fence-mode", "volume"
	e.ok(e.storage().Provision(e.ctx, e.ns.Name, labcsi.Volume{Name: withDisk, Transport: labcsi.NBDFuse{}}))
	var specs []lab.Writer
	for i, n := range e.Nodes() {
		set := lab.Writer{Name: fmt.Sprint("set-", i+1), On: n, Kind: lab.StatefulSet}
		switch i {
		case 0:
			set.Name, set.Labels = fenceMode, mode("fence")
		case 1:
			set.Name, set.Mutate = withDisk, withVolume(claimed(withDisk), "-data=/data")
		}
		specs = append(specs, set, lab.Writer{Name: fmt.Sprint("deployment-", i+1), On: n})
	}
	for _, w := range e.writers(specs...) {
		c.writers = append(c.writers, &campaignWriter{Workload: w, fenceMode: w.Name == fenceMode, hasVolume: w.Name == withDisk})
	}
}

// play carries a step out, waits for the cluster to recover, and returns all that went wrong.
func (c *campaign) play(step campaignStep) error {
	return c.observe(step.touched(), step.fault == campaignBlackout, func() error {
		c.e.hold(step.calm)
		faultErr := c.inflict(step)
		if err := c.awaitRecovery(); err != nil {
			return errors.Join(faultErr, err)
		}
		return errors.Join(faultErr, c.forgetBackOffs())
	})
}

// inflict returns once the step's links are whole again, and its process is continued.
func (c *campaign) inflict(step campaignStep) error {
	e := c.e
	var signalling sync.WaitGroup
	defer signalling.Wait()
	if s := step.signal; s != nil {
		pid := e.solePicket(s.node, s.process).PID
		signalling.Go(func() { c.send(s, pid) })
	}
	switch step.fault {
	case campaignSignalOnly:
		return nil
	case campaignBlackout:
		e.ok(e.Isolate(e.Hosts()...))
	case campaignAPICut:
		e.ok(e.Cut(step.victims[0], e.Node(lab.ControlPlane)))
	case campaignPeersCut:
		e.ok(e.Cut(step.victims[0], e.others(step.victims[0])...))
	default:
		e.ok(e.Isolate(step.victims...))
	}
	// Unlike Restore, this resets no connection: the cluster has to come back by itself.
	defer func() { e.ok(e.HealAll()) }()
	if step.length > 0 {
		e.hold(step.length)
		return nil
	}
	return c.awaitMoves(step.victims)
}

func (c *campaign) send(s *campaignSignal, pid int) {
	time.Sleep(s.after)
	sig := syscall.SIGKILL
	if s.stopFor > 0 {
		sig = syscall.SIGSTOP
	}
	if err := s.node.Signal(pid, sig); err != nil {
		c.e.Logf("the %s had already ended: %v", s.process, err)
	} else if s.stopFor > 0 {
		time.Sleep(s.stopFor)
		_ = s.node.Signal(pid, syscall.SIGCONT) // Agent and guard each kill the other if it hangs.
	}
}

// awaitMoves waits until each writer of the victims writes on another node.
func (c *campaign) awaitMoves(victims []*lab.Node) error {
	e, cut := c.e, time.Now()
	ctx, cancel := context.WithTimeout(e.ctx, campaignMoveTime)
	defer cancel()
	var names []string
	for _, w := range c.writers {
		if !slices.Contains(victims, e.Node(w.process.Node)) {
			continue
		}
		names = append(names, w.Name)
		if err := lab.Until(ctx, w.Name+" to move", func() error {
			last, err := w.LastRecord()
			if err == nil && slices.Contains(victims, e.Node(last.By.Node)) {
				err = fmt.Errorf("%s wrote last, %s ago", last.By, time.Since(last.Time).Round(time.Millisecond))
			}
			return err
		}); err != nil {
			return err
		}
	}
	e.step(fmt.Sprintf("  %v moved within %s", names, time.Since(cut).Round(100*time.Millisecond)))
	return nil
}
