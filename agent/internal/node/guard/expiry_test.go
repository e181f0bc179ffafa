package guard

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
	"github.com/picket-dev/picket/test/sandbox"
)

func TestFencesAtTheDeadline(t *testing.T) {
	for name, sig := range map[string]unix.Signal{"running": 0, "stopped": unix.SIGSTOP, "killed": unix.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				writer, exempt := n.startPod(writerPod), n.startPod(exemptPod)
				agent, _ := n.arm(func(s *script) { s.Deadline, s.StandIn = soon(), "broken" })
				agent.signal(sig)
				n.expectFence(writer)
				n.until("a late starter is dead", n.startPod(latePod).exited)
				if exempt.exited() {
					n.Error("the exempt pod was killed")
				}
			})
		})
	}
}

func TestSurvivesTheAgentsContainer(t *testing.T) {
	onNode(t, func(n *node) {
		writer := n.startPod(writerPod)
		container := podCgroup(agentPod) + "/agent"
		n.set(func(s *script) { s.Want = true })
		image, err := os.ReadFile("/proc/self/exe")
		must(n.T, err)
		must(n.T, os.WriteFile("/run/image", image, 0o700))
		cmd := exec.Command("/run/image", "agent")
		cmd.Env = append(os.Environ(), "TEST_CGROUP="+container)
		output, err := cmd.StdoutPipe()
		must(n.T, err)
		cmd.Stderr = cmd.Stdout
		must(n.T, cmd.Start())
		agent := findProcess(cmd.Process.Pid)
		n.until("Check passes", func() bool { return n.status(agent).Check == "" })
		guard := n.only("guard", nil)
		n.set(func(s *script) { s.Armed = true }, agent)

		must(n.T, os.Remove("/run/image"))
		for _, top := range hierarchies(sandbox.CgroupRoot) {
			members, err := os.ReadFile(filepath.Join(top, container, "cgroup.procs"))
			must(n.T, err)
			for member := range strings.FieldsSeq(string(members)) {
				if pid, _ := strconv.Atoi(member); pid > 1 {
					_ = unix.Kill(pid, unix.SIGKILL)
				}
			}
		}
		n.until("the agent is dead", agent.exited)
		// A runtime waits for the end of a container's output.
		_, err = io.ReadAll(output)
		must(n.T, err)
		standIn := n.only("stand-in", nil)
		for _, top := range hierarchies(sandbox.CgroupRoot) {
			n.until("the container's cgroup can be removed", func() bool { return unix.Rmdir(filepath.Join(top, container)) == nil })
		}
		n.status(standIn)
		n.set(func(s *script) { s.Deadline = soon() }, standIn)
		n.expectFence(writer)
		if guard.exited() || standIn.exited() {
			n.Error("the guard or its stand-in died")
		}
	})
}

func TestOnlyTheAgentsOwnFenceEndsTheGuards(t *testing.T) {
	onNode(t, func(n *node) {
		writer := n.startPod(writerPod)
		agent, guard := n.arm(func(s *script) { s.Deadline = soon() })
		n.expectFence(writer)

		n.set(func(s *script) { s.Deadline = 0 })
		if !n.status(agent).Fired {
			n.Fatal("a fired deadline was extended")
		}
		n.until("a late starter is dead", n.startPod(latePod).exited)

		// The guard is stopped, so that it cannot let go when it is asked to.
		n.set(func(s *script) { s.Fenced, s.Deadline = true, 1 }, agent)
		guard.signal(unix.SIGSTOP)
		n.set(func(s *script) { s.Fenced, s.Deadline = false, 0 })
		if n.status(agent).Fired {
			n.Fatal("the fence did not end")
		}
		guard.signal(unix.SIGCONT)
		if !await(n.Context(), time.Second, guard.exited) {
			n.Fatal("Post returned while a guard still held the pods")
		}
	})
}

func TestLetsGoWhenTheFenceEnds(t *testing.T) {
	onNode(t, func(n *node) {
		writer := n.startPod(writerPod)
		agent, _ := n.arm(func(s *script) { s.Deadline = soon() })
		n.expectFence(writer)
		n.set(func(s *script) { s.Fenced = true }, agent)
		n.set(func(s *script) { s.Fenced, s.Deadline = false, 0 }, agent)
		late := n.startPod(latePod)
		n.throughout(500*time.Millisecond, "a new pod runs", alive(late))

		n.until("Check passes", func() bool { return n.status(agent).Check == "" })
		n.set(func(s *script) { s.Deadline = soon() }, agent)
		n.expectFence(late)
	})
}

func TestKeepsTheFenceOfADeadAgent(t *testing.T) {
	onNode(t, func(n *node) {
		writer := n.startPod(writerPod)
		agent, _ := n.arm(func(s *script) { s.Fenced, s.Verified, s.StandIn = true, true, "broken" })
		n.throughout(300*time.Millisecond, "the guard leaves the pods to a live agent", alive(writer))
		n.end(agent, unix.SIGTERM)
		n.until("the guard holds the pod", writer.exited)

		n.set(func(s *script) { s.Fenced = false })
		if st := n.status(n.startAgent()); !st.Inherited.Fired || !st.Fired {
			n.Errorf("the next agent ended a fence that it had not adopted: %+v", st)
		}
	})
}

func TestDeadlinePassesWithNobodyRunning(t *testing.T) {
	onNode(t, func(n *node) {
		var armedAt time.Duration
		agent, guard := n.arm(func(s *script) { s.Deadline, armedAt = soon(), boottime.Now() })
		guard.signal(unix.SIGSTOP)
		n.end(agent, unix.SIGKILL)
		diedAt := boottime.Now()
		n.end(guard, unix.SIGKILL)
		deadline := n.script.Deadline
		n.until("the deadline has passed", func() bool { return boottime.Now() > deadline })

		writer := n.startPod(writerPod)
		n.set(func(s *script) { s.Deadline = 0 })
		st := n.status(n.startAgent())
		silent := st.Inherited.SilentSince
		if silent < armedAt || silent > diedAt {
			n.Errorf("silent since %v, but the last post was between %v and %v", silent, armedAt, diedAt)
		}
		want := Inherited{Armed: true, Deadline: deadline, Fired: true, SilentSince: silent, Crashes: 1}
		if st.Inherited != want || !st.Fired {
			n.Errorf("got %+v, want to inherit %+v", st, want)
		}
		n.until("the new guard fences", writer.exited)
	})
}

func TestHoldsReleasedPodsUntilTheyAreGone(t *testing.T) {
	onNode(t, func(n *node) {
		released, other := n.startPod(writerPod), n.startPod(latePod)
		agent, guard := n.arm(unchanged)
		n.set(func(s *script) {
			s.Armed, s.Want, s.StandIn = false, false, "broken"
			s.Current = fence.Order{Pods: map[fence.PodUID]fence.Action{writerPod: fence.Kill}}
		}, agent)
		n.end(agent, unix.SIGTERM)
		n.until("the released pod is dead", released.exited)
		n.throughout(limits.abandoned+1200*time.Millisecond, "the guard stays", alive(guard))

		for _, top := range hierarchies(sandbox.CgroupRoot) {
			must(n.T, sandbox.RemoveCgroup(filepath.Join(top, podCgroup(writerPod))))
		}
		n.expectNothingLeft()
		if other.exited() {
			n.Error("a pod that was not held was killed")
		}
		log, err := os.ReadFile(filepath.Join(runDir, standInLog))
		must(n.T, err)
		if starts := strings.Count(string(log), "broken"); starts < 2 || starts > 9 {
			n.Errorf("a broken stand-in was started %d times", starts)
		}
	})
}
