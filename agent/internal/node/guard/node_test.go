package guard

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/agent/internal/clock/boottime"
	"github.com/picket-dev/picket/fence"
	"github.com/picket-dev/picket/test/sandbox"
)

const (
	agentPod  fence.PodUID = "a0000000-0000-4000-8000-000000000000"
	exemptPod fence.PodUID = "e0000000-0000-4000-8000-000000000000"
	writerPod fence.PodUID = "b0000000-0000-4000-8000-000000000000"
	latePod   fence.PodUID = "c0000000-0000-4000-8000-000000000000"
)

// node is a throwaway machine, seen from its PID 1.
type node struct {
	*testing.T
	script script
}

func newNode(t *testing.T) *node {
	n := &node{T: t}
	must(t, joinEverywhere("init.scope", 1))
	if isCgroup(sandbox.CgroupRoot) {
		must(t, os.Mkdir(sandbox.CgroupRoot+"/kubepods", 0o755))
		must(t, writeValue(sandbox.CgroupRoot+"/cgroup.subtree_control", "+pids"))
		must(t, writeValue(sandbox.CgroupRoot+"/kubepods/cgroup.subtree_control", "+pids"))
	}
	t.Cleanup(func() {
		// On v1, a frozen task would keep the PID namespace from ending.
		for _, pid := range slices.Concat(pids("agent"), pids("stand-in"), pids("guard"), pids("stand-in"), pids("guard")) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		sandbox.Thaw(sandbox.CgroupRoot)
		for _, name := range []string{guardLog, standInLog} {
			if out, _ := os.ReadFile(filepath.Join(runDir, name)); t.Failed() {
				t.Logf("%s:\n%s", name, out)
			}
		}
	})
	return n
}

func podCgroup(uid fence.PodUID) string { return "kubepods/pod" + string(uid) }

// joinEverywhere makes the cgroup in every hierarchy, and moves pid into it.
func joinEverywhere(path string, pid int) error {
	for _, dir := range hierarchies(sandbox.CgroupRoot) {
		for name := range strings.SplitSeq(path, "/") {
			if dir = filepath.Join(dir, name); os.Mkdir(dir, 0o755) == nil {
				sandbox.InheritCpuset(dir)
			}
		}
		if err := writeValue(filepath.Join(dir, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// pids lists the living processes of a role.
func pids(role string) (found []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		cmdline, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.HasSuffix(string(cmdline), "\x00"+role+"\x00") {
			found = append(found, pid)
		}
	}
	return found
}

func (n *node) until(what string, done func() bool) {
	n.Helper()
	if !await(n.Context(), 15*time.Second, done) {
		n.Fatalf("timed out waiting until %s", what)
	}
}

func (n *node) throughout(d time.Duration, what string, holds func() bool) {
	n.Helper()
	if await(n.Context(), d, func() bool { return !holds() }) {
		n.Fatalf("it stopped being true that %s", what)
	}
}

// set changes the script, and waits until the given agents have posted it.
func (n *node) set(change func(*script), agents ...*process) {
	n.Helper()
	change(&n.script)
	n.script.Serial++
	must(n.T, writeJSON(scriptPath, n.script))
	for _, p := range agents {
		n.status(p)
	}
}

func (n *node) status(p *process) (st status) {
	n.Helper()
	n.until("the agent has posted", func() bool { return readJSON(statusPath(p.pid), &st) == nil && st.Serial == n.script.Serial })
	return st
}

func (n *node) start(role string, env ...string) *process {
	cmd := exec.Command("/proc/self/exe", role)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	must(n.T, cmd.Start())
	return findProcess(cmd.Process.Pid)
}

func (n *node) startPod(uid fence.PodUID) *process {
	p := n.start("pod")
	if err := joinEverywhere(podCgroup(uid)+"/main", p.pid); err != nil && !await(n.Context(), time.Second, p.exited) {
		n.Fatal(err)
	}
	return p
}

// startAgent starts a real agent, in a cgroup like that of a systemd unit.
func (n *node) startAgent() *process {
	n.Helper()
	p := n.start("agent", "TEST_CGROUP=system.slice/agent.scope")
	n.status(p)
	return p
}

// arm starts an agent, and arms it once its guard runs.
func (n *node) arm(change func(*script)) (agent, guard *process) {
	n.Helper()
	n.set(func(s *script) { s.Want = true })
	agent = n.startAgent()
	n.until("Check passes", func() bool { return n.status(agent).Check == "" })
	guard = n.only("guard", nil)
	n.set(func(s *script) { s.Armed = true; change(s) }, agent)
	return agent, guard
}

// only waits until one process has the role, and is not the given one.
func (n *node) only(role string, not *process) (p *process) {
	n.Helper()
	n.until("there is one "+role, func() bool {
		if found := pids(role); len(found) == 1 && (not == nil || found[0] != not.pid) {
			p = findProcess(found[0])
		}
		return p != nil
	})
	return p
}

func (n *node) end(p *process, sig unix.Signal) {
	n.Helper()
	p.signal(sig)
	n.until("the process has exited", p.exited)
}

// expectFence requires the pod to die at the deadline, and not before.
func (n *node) expectFence(pod *process) {
	n.Helper()
	n.until("the pod is dead", pod.exited)
	late := boottime.Now() - n.script.Deadline
	n.Logf("the pod was dead %v after the deadline", late)
	if late < 0 || late > time.Second {
		n.Errorf("the pod died %v after the deadline", late)
	}
}

func (n *node) expectNothingLeft() {
	n.Helper()
	n.until("guard and stand-in are gone", func() bool { return len(pids("guard"))+len(pids("stand-in")) == 0 })
	for _, top := range hierarchies(sandbox.CgroupRoot) {
		for _, name := range []string{cgroupName, agentCgroupName} {
			if dir := filepath.Join(top, name); exists(dir) {
				n.Errorf("%s is left", dir)
			}
		}
	}
}

func (n *node) expectLog(message string) {
	n.Helper()
	n.until("the guard has logged: "+message, func() bool {
		log, _ := os.ReadFile(filepath.Join(runDir, guardLog))
		return strings.Contains(string(log), message)
	})
}

func alive(p *process) func() bool { return func() bool { return !p.exited() } }

func unchanged(*script) {}

func soon() time.Duration { return boottime.Now() + 600*time.Millisecond }
