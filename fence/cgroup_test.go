package fence

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

func TestCgroupKillsEveryClassAndSparesTheRest(t *testing.T) {
	eachLayout(t, func(n *node) {
		named, static, namedStatic := n.pod(), n.podAt("0123456789abcdef0123456789abcdef", ""), n.podAt("fedcba9876543210fedcba9876543210", "")
		spared := []*process{named.writer(), static.writer(), n.pod().nameAs("picket-system").writer(), n.clock}
		nested := n.spawn("write", "", 0).release()
		n.join("/docker/kind/kubepods/pod"+string(newUID()), nested.cmd.Process.Pid)
		doomed := []*process{namedStatic.writer(), n.podAt(newUID(), "").writer(), n.podAt(newUID(), "besteffort").nameAs("default").writer()}
		n.prefix = "kubelet"
		doomed = append(doomed, n.pod().writer())
		n.cfg.RunDir = "/proc/unwritable"

		n.enforce(n.fence(), Order{Serial: 1, Pods: map[PodUID]Action{named.uid: Run, namedStatic.uid: Kill}, Others: Kill})
		for _, w := range doomed {
			w.assertStill()
			n.await("the process is dead", w.dead)
		}
		for _, w := range append(spared, nested) {
			w.awaitWrites(3)
		}
	})
}

func TestCgroupLateStarterNeverRuns(t *testing.T) {
	eachLayout(t, func(n *node) {
		old, f := n.pod(), n.fence()
		old.writer()
		n.enforce(f, Order{Serial: 1, Others: Kill})
		young := n.pod()
		n.await("the new pod is held", young.frozen)
		n.awaitReport(f, "verified", func(r Report) bool { return r.Verified && len(r.Present) == 2 })

		var watching sync.WaitGroup
		done := make(chan struct{})
		watching.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-f.Changed():
					if r := f.Report(); !r.Verified {
						n.Errorf("Verified flapped: %+v", r)
					}
				}
			}
		})
		defer func() { close(done); watching.Wait() }()
		for _, p := range []*pod{old, young} {
			// It joins with its threads made, so pids.max is no obstacle.
			w := p.add(n.spawn("write", "", 0)).release()
			n.await("the late starter is dead", w.dead)
			if w.writes() > 0 {
				n.Error("the late starter ran")
			}
		}
	})
}

func TestCgroupHoldIsReassertedAndLiftedByAnotherProcess(t *testing.T) {
	eachLayout(t, func(n *node) {
		p, foreign := n.pod(), n.pod()
		limited := exists(p.file("pids", "pids.max")) // Beside v1, v2 has no pids controller.
		if limited {
			must(n, sandbox.Write(p.file("pids", "pids.max"), "100"))
			must(n, sandbox.Write(foreign.file("pids", "pids.max"), "0"))
		}
		agent, guard := n.fence(), n.fence()
		order := Order{Serial: 1, Pods: map[PodUID]Action{p.uid: Kill}}
		n.enforce(agent, order)
		n.enforce(guard, order)
		if limited {
			must(n, sandbox.Write(p.file("pids", "pids.max"), "200"))
			n.await("the limit is back", func() bool { return p.read("pids", "pids.max") == "0" })
		}
		must(n, agent.Close())
		must(n, guard.Close())

		next := n.fence()
		n.awaitReport(next, "the pods are present", func(r Report) bool { return len(r.Present) == 2 })
		if !p.frozen() {
			n.Fatal("the hold ended without an order")
		}
		n.enforce(next, Order{Serial: 2})
		if got, other := p.read("pids", "pids.max"), foreign.read("pids", "pids.max"); limited && (got != "200" || other != "0") {
			n.Errorf("pids.max is %s and %s, want 200 and 0", got, other)
		}
		p.writer()
	})
}

func TestCgroupPodThatCannotBeHeldIsNotVerified(t *testing.T) {
	eachLayout(t, func(n *node) {
		remount := func(flags uintptr) {
			for _, root := range n.roots {
				must(n, unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""))
			}
		}
		for _, action := range []Action{Kill, Pause} {
			p, f := n.pod(), n.fence()
			order := Order{Serial: 1, Pods: map[PodUID]Action{p.uid: action}}
			remount(unix.MS_RDONLY)
			f.Enforce(order)
			r := f.Report()
			remount(0)
			if r.Verified || !mentions("read-only")(r) {
				n.Errorf("action %d: anything could start in the pod, and the report is %+v", action, r)
			}
			n.awaitReport(f, "verified", func(r Report) bool { return r.Verified })
			must(n, f.Close())
		}
	})
}

func TestCgroupOldOrderLiftsNoNewerHold(t *testing.T) {
	eachLayout(t, func(n *node) {
		p, agent, guard := n.pod(), n.fence(), n.fence()
		n.enforce(agent, Order{Serial: 1})
		n.enforce(guard, Order{Serial: 2, Others: Kill})
		must(n, guard.Close())
		n.pod()
		n.awaitReport(agent, "the agent has made a pass", func(r Report) bool { return len(r.Present) == 2 })
		if !p.frozen() {
			n.Fatal("the agent lifted the guard's hold")
		}
	})
}

func TestCgroupPause(t *testing.T) {
	eachLayout(t, func(n *node) {
		resumed, told, killed, f := n.pod(), n.pod(), n.pod(), n.fence()
		a, b, c := resumed.writer(), told.writer(), killed.writer()
		n.enforce(f, Order{Serial: 1, Others: Pause})
		a.assertStill()
		must(n, b.cmd.Process.Signal(unix.SIGTERM))
		before := b.writes() + c.writes()

		n.enforce(f, Order{Serial: 2, Pods: map[PodUID]Action{killed.uid: Kill}})
		a.awaitWrites(3)
		n.await("both are dead", func() bool { return b.dead() && c.dead() })
		if b.writes()+c.writes() != before {
			n.Error("a paused process ran before it died")
		}
	})
}

func TestCgroupNewOwnPodStarts(t *testing.T) {
	eachLayout(t, func(n *node) {
		n.pod()
		n.enforce(n.fence(), Order{Serial: 1, Others: Kill})
		p := n.pod()
		n.await("the unnamed pod is held", p.frozen)
		p.nameAs("picket-system").writer().awaitWrites(20)
	})
}

func TestCgroupCallersPodIsNeverStopped(t *testing.T) {
	eachLayout(t, func(n *node) {
		p := n.pod()
		w := p.writer()
		n.join(p.path+"/agent", os.Getpid())
		defer func() {
			for _, root := range n.roots {
				name := strings.TrimPrefix(root, sandbox.CgroupRoot)
				if n.v2 {
					name = "/" + sandbox.V2
				}
				must(n, os.MkdirAll(sandbox.ScratchDir+name+"/init", 0o755))
				must(n, sandbox.Write(sandbox.ScratchDir+name+"/init/cgroup.procs", "1"))
			}
		}()
		f := n.fence()
		n.enforce(f, Order{Serial: 1, Others: Kill})
		f.Enforce(Order{Serial: 2, Pods: map[PodUID]Action{p.uid: Kill}})
		if r := f.Report(); r.Verified || !mentions("picket runs in it")(r) {
			n.Errorf("report: %+v", r)
		}
		w.awaitWrites(3)
	})
}

func TestCgroupPresentFollowsTheTree(t *testing.T) {
	eachLayout(t, func(n *node) {
		f := n.fence()
		n.enforce(f, Order{Serial: 1})
		for range 2 {
			p := n.pod()
			n.awaitReport(f, "the pod is present", func(r Report) bool { return slices.Equal(r.Present, []PodUID{p.uid}) })
			for _, root := range n.roots {
				must(n, os.Remove(root+p.path))
			}
			n.awaitReport(f, "the pod is gone", func(r Report) bool { return len(r.Present) == 0 })
		}
	})
}

func TestCgroupCheckNamesTheCause(t *testing.T) {
	eachLayout(t, func(n *node) {
		check := func(want string) {
			n.Helper()
			if err := n.fence().Check(n.Context()); err == nil || !strings.Contains(err.Error(), want) {
				n.Errorf("Check: %v, want %q", err, want)
			}
		}
		check("no kubepods cgroup")
		if exists(n.pod().file("pids", "pids.max")) {
			check("wrong socket")
		} else {
			check("pids controller")
		}
		n.cfg.HostRoot = "/var/lib"
		check("unknown cgroup layout")
		f := n.fence()
		if f.Enforce(Order{Others: Kill}); f.Report().Verified {
			n.Error("verified without a cgroup filesystem")
		}
	})
}

func TestCheckDoesNotBlameTheSocketForATimeout(t *testing.T) {
	n := newNode(t)
	n.pod()
	n.cfg.RuntimeSocket = "/var/lib/silent.sock"
	silent, err := net.Listen("unix", n.cfg.RuntimeSocket)
	must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	err = n.fence().Check(t.Context())
	if text := fmt.Sprint(err); !strings.Contains(text, "starved") || strings.Contains(text, "wrong socket") {
		t.Errorf("Check: %v", err)
	}
}

func TestNewNeedsHostRoot(t *testing.T) {
	if _, err := New(Config{}); err == nil {
		t.Fatal("New accepted an empty HostRoot")
	}
}

// BenchmarkKill times one order against 110 pods whose writers keep every core busy.
func BenchmarkKill(b *testing.B) {
	n := newNode(b)
	f := n.fence()
	var lastWrite, returned, verified time.Duration
	for b.Loop() {
		var writers []*process
		for range 110 {
			writers = append(writers, n.pod().nameAs("default").add(n.spawn("write", "", unix.CLONE_NEWNET)))
		}
		for _, w := range writers {
			w.release().awaitWrites(1)
		}
		began, last := time.Now(), time.Duration(0)
		f.Enforce(Order{Others: Kill})
		returned += time.Since(began)
		n.awaitReport(f, "verified", func(r Report) bool { return r.Verified })
		verified += time.Since(began)
		for _, w := range writers {
			info, err := os.Stat(w.path)
			must(b, err)
			last = max(last, info.ModTime().Sub(began))
		}
		lastWrite += last
		f.Enforce(Order{})
	}
	for unit, total := range map[string]time.Duration{"ms/last-write": lastWrite, "ms/return": returned, "ms/verified": verified} {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
	}
}
