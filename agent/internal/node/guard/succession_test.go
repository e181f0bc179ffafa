package guard

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/test/sandbox"
)

func TestStandInAndHandOver(t *testing.T) {
	for _, manner := range []string{"yielding", "stubborn"} {
		t.Run(manner, func(t *testing.T) {
			onNode(t, func(n *node) {
				writer := n.startPod(writerPod)
				agent, oldGuard := n.arm(func(s *script) { s.StandIn = manner })
				killedAt := boottime.Now()
				agent.signal(unix.SIGKILL)
				standIn := n.only("stand-in", nil)
				st := n.status(standIn)
				n.Logf("the stand-in had attached %v after the kill", st.AttachedAt-killedAt)
				if st.AttachedAt-killedAt > time.Second || !st.Inherited.Armed || st.Inherited.Fired || st.Inherited.Crashes != 1 {
					n.Errorf("killed at %v, then %+v", killedAt, st)
				}
				if env, _ := os.ReadFile("/proc/" + strconv.Itoa(standIn.pid) + "/environ"); !strings.Contains(string(env), "TEST_CGROUP=") {
					n.Errorf("the stand-in lacks the agent's environment: %q", env)
				}
				n.throughout(2*tick, "the stand-in keeps the guard", alive(oldGuard))

				st = n.status(n.startAgent())
				n.Logf("the hand-over took %v", st.AttachTook)
				if !standIn.exited() || st.AttachTook > time.Second || st.Inherited.Crashes != 1 || st.Fired {
					n.Errorf("after the hand-over: %+v", st)
				}
				n.only("guard", oldGuard)
				if writer.exited() {
					n.Error("the pod was killed")
				}
			})
		})
	}
}

func TestNobodyDisplacesARealAgent(t *testing.T) {
	onNode(t, func(n *node) {
		agent, _ := n.arm(unchanged)
		for _, standIn := range []bool{true, false} {
			_, _, err := Attach(n.Context(), Options{RunDir: runDir, GuardArgs: []string{"guard"}, StandInArgs: []string{"stand-in"}, StandIn: standIn})
			expectError(n.T, err, ErrAgentRunning.Error())
		}
		n.set(unchanged, agent)
	})
}

func TestHungAgentIsReplaced(t *testing.T) {
	onNode(t, func(n *node) {
		const patience = time.Second
		agent, guard := n.arm(func(s *script) { s.Patience = patience })

		// A stall that the guard shares is not held against the agent.
		guard.signal(unix.SIGSTOP)
		agent.signal(unix.SIGSTOP)
		n.throughout(patience+tick, "the agent lives", alive(agent))
		guard.signal(unix.SIGCONT)
		n.throughout(patience/2, "the agent lives after a shared stall", alive(agent))

		n.until("the hung agent is dead", agent.exited)
		if st := n.status(n.only("stand-in", nil)); st.Inherited.Crashes != 1 || st.Fired {
			n.Errorf("the stand-in has %+v", st)
		}
		n.expectLog("Killed an agent that hung")
	})
}

func TestCrashesAreCounted(t *testing.T) {
	onNode(t, func(n *node) {
		agent, _ := n.arm(func(s *script) { s.StandIn = "crashing" })
		killedAt := boottime.Now()
		agent.signal(unix.SIGKILL)
		var st status
		n.until("a stand-in sees three crashes", func() bool {
			found := pids("stand-in")
			return len(found) == 1 && readJSON(statusPath(found[0]), &st) == nil
		})
		n.Logf("the third crash was known after %v", st.AttachedAt-killedAt)
		agent = n.startAgent()
		if got := n.status(agent).Inherited.Crashes; st.Inherited.Crashes != 3 || got != 3 {
			n.Errorf("crashes: %d, and %d after a hand-over; want 3", st.Inherited.Crashes, got)
		}

		n.set(func(s *script) { s.StandIn = "" }, agent)
		n.end(agent, unix.SIGTERM)
		if got := n.status(n.only("stand-in", nil)).Inherited.Crashes; got != 0 {
			n.Errorf("%d crashes after a clean stop", got)
		}
	})
}

func TestGuardIsReplaced(t *testing.T) {
	for name, sig := range map[string]unix.Signal{"killed": unix.SIGKILL, "stopped": unix.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				writer := n.startPod(writerPod)
				agent, guard := n.arm(unchanged)
				guard.signal(sig)
				n.only("guard", guard)
				n.until("Check passes", func() bool { return n.status(agent).Check == "" })
				n.set(func(s *script) { s.Deadline = soon() }, agent)
				agent.signal(unix.SIGSTOP)
				n.expectFence(writer)
			})
		})
	}
}

func TestUpgradeLeavesNoGap(t *testing.T) {
	onNode(t, func(n *node) {
		agent, oldGuard := n.arm(unchanged)
		r, err := openRecord(n.Context(), runDir, nil)
		must(n.T, err)
		agent.signal(unix.SIGTERM)
		agent = n.start("agent")
		n.until("the old guard has left", func() bool {
			// A scan of the seats is not atomic, so one miss proves nothing.
			if first := r.guarded(boottime.Now()); !first && !r.guarded(boottime.Now()) {
				n.Fatal("the deadline is unguarded")
			}
			return oldGuard.exited()
		})
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(n.only("guard", oldGuard).pid) + "/status")
		must(n.T, err)
		if !strings.Contains(string(stat), "PPid:\t"+strconv.Itoa(agent.pid)+"\n") {
			n.Errorf("the guard is not the new agent's:\n%s", stat)
		}
	})
}

func TestDisarmLeavesNothing(t *testing.T) {
	disarm := func(s *script) { s.Armed, s.Want = false, false }
	for name, story := range map[string]func(n *node, agent *process){
		"by-the-agent": func(n *node, agent *process) {
			n.set(disarm, agent)
			n.until("Check fails", func() bool { return n.status(agent).Check != "" })
		},
		"then-killed": func(n *node, agent *process) {
			n.set(func(s *script) { s.Armed = false }, agent)
			n.end(agent, unix.SIGKILL)
		},
		"by-a-stand-in": func(n *node, agent *process) {
			n.end(agent, unix.SIGKILL)
			n.status(n.only("stand-in", nil))
			n.set(disarm)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				writer := n.startPod(writerPod)
				agent, _ := n.arm(unchanged)
				story(n, agent)
				n.expectNothingLeft()
				n.throughout(2*tick, "no guard returns and the pod lives", func() bool { return len(pids("guard")) == 0 && !writer.exited() })
			})
		})
	}
}

func TestCheckNamesTheCause(t *testing.T) {
	for name, c := range map[string]struct{ device, want string }{
		"missing-device": {"/run/none", "no such file"},
		"plain-file":     {scriptPath, "is not a device"},
		"other-device":   {"/dev/null", "is not a watchdog"},
		"no-cgroups":     {"", "no cgroups are mounted"},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				if c.device == "" {
					must(n.T, unix.Mount("tmpfs", sandbox.CgroupRoot, "tmpfs", 0, ""))
				}
				n.set(func(s *script) { s.Want, s.Watchdog, s.WatchdogTimeout = true, c.device, time.Second })
				agent := n.start("agent")
				n.until("Check says: "+c.want, func() bool {
					check := n.status(agent).Check
					if check == "" {
						n.Fatal("Check passed")
					}
					return strings.Contains(check, c.want)
				})
				n.set(func(s *script) { s.Want = false }, agent)
				n.expectNothingLeft()
			})
		})
	}
}
