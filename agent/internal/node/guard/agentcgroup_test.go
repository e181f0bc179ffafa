package guard

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

const memoryLimit = "268435456"

// podHost is a node as an agent in a pod sees it, with one version of cgroups.
type podHost struct {
	*node
	// root is the host's root, and top is the hierarchy in which the agent has to move.
	root, top string
	v2        bool
}

// onPodHosts runs body with the machine's own cgroups. Where v2 is mounted beside v1, it
// runs it again with v2 alone, which then has no controllers.
func onPodHosts(t *testing.T, body func(h podHost)) {
	t.Run("own", func(t *testing.T) {
		onNode(t, func(n *node) { body(n.ownCgroups()) })
	})
	if unified := sandbox.CgroupRoot + "/unified"; isCgroup(unified) {
		t.Run("unified", func(t *testing.T) {
			onNode(t, func(n *node) {
				must(n.T, sandbox.Mount(unified, "/run/host"+sandbox.CgroupRoot, "", unix.MS_BIND))
				body(podHost{node: n, root: "/run/host", top: unified, v2: true})
			})
		})
	}
}

func (n *node) ownCgroups() podHost {
	h := podHost{node: n, root: "/proc/1/root", top: sandbox.CgroupRoot, v2: isCgroup(sandbox.CgroupRoot)}
	if !h.v2 {
		var err error
		h.top, err = filepath.EvalSymlinks(h.top + "/cpu")
		must(n.T, err)
		return h
	}
	must(n.T, os.Mkdir(filepath.Join(h.top, podCgroup(agentPod)), 0o755))
	for _, dir := range []string{"", "kubepods", podCgroup(agentPod)} {
		must(n.T, writeValue(filepath.Join(h.top, dir, "cgroup.subtree_control"), "+cpu +memory"))
	}
	return h
}

// controlled reports whether the hierarchy has controllers.
func (h podHost) controlled() bool { return h.root == "/proc/1/root" }

func containerCgroup(name string) string { return podCgroup(agentPod) + "/" + name }

func (h podHost) launch(container string) *process {
	if h.v2 && h.controlled() {
		dir := filepath.Join(h.top, containerCgroup(container))
		must(h.T, os.Mkdir(dir, 0o755))
		must(h.T, writeValue(dir+"/memory.max", memoryLimit))
	}
	return h.start("agent", "TEST_CGROUP="+containerCgroup(container), "TEST_POD_HOST="+h.root)
}

// startInPod starts an agent that wants no guard, in a new container.
func (h podHost) startInPod(container string) *process {
	h.set(unchanged)
	agent := h.launch(container)
	h.status(agent)
	return agent
}

func value(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

func members(top, cgroup string) (pids []int) {
	for field := range strings.FieldsSeq(value(top, cgroup, "cgroup.procs")) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

// signalContainer signals what is in the container's cgroup, as runc and systemd do.
func (h podHost) signalContainer(name string, signals ...unix.Signal) {
	top := h.top
	if !h.v2 {
		top = sandbox.CgroupRoot + "/devices"
	}
	for _, pid := range members(top, containerCgroup(name)) {
		for _, sig := range signals {
			_ = unix.Kill(pid, sig)
		}
	}
}

func TestAgentInAPodHasTheGuardsShare(t *testing.T) {
	onPodHosts(t, func(h podHost) {
		agent := h.startInPod("agent")
		for _, top := range hierarchies(sandbox.CgroupRoot) {
			want := containerCgroup("agent")
			if top == h.top {
				want = agentCgroupName
			}
			if !slices.Contains(members(top, want), agent.pid) {
				h.Errorf("the agent is not in %s of %s", want, top)
			}
		}
		settings := map[string]string{"cpu.shares": "262144"}
		if h.v2 {
			settings = map[string]string{"cpu.weight": "10000", "memory.max": memoryLimit}
		}
		for file, want := range settings {
			if got := value(h.top, agentCgroupName, file); got != want && h.controlled() {
				h.Errorf("%s is %q, want %s", file, got, want)
			}
		}
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", agent.pid))
		must(h.T, err)
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			// The system call returns 20 less the niceness.
			if priority, err := unix.Getpriority(unix.PRIO_PROCESS, tid); err == nil && 20-priority != niceness {
				h.Errorf("thread %d has niceness %d", tid, 20-priority)
			}
		}
		if kibibytes(h.node, agent, "Locked") == 0 {
			h.Error("the agent has locked nothing")
		}
		if h.v2 {
			h.expectIdlePlaceholder(agent)
		} else if found := pids("placeholder"); len(found) > 0 {
			h.Errorf("v1 needs no placeholder, and there are %v", found)
		}

		h.end(agent, unix.SIGTERM)
		h.until("the placeholder is gone", func() bool { return len(pids("placeholder")) == 0 })
		h.expectNothingLeft()
	})
}

func (h podHost) expectIdlePlaceholder(agent *process) {
	p := h.only("placeholder", nil)
	dir := fmt.Sprint("/proc/", p.pid)
	if got := members(h.top, containerCgroup("agent")); !slices.Equal(got, []int{p.pid}) {
		h.Errorf("the container holds %v, want only the placeholder %d", got, p.pid)
	}
	h.until("the placeholder is stopped", func() bool { return strings.Contains(value(dir, "status"), "State:\tT") })
	h.Logf("placeholder: PSS %d KiB, of which %d KiB anonymous", kibibytes(h.node, p, "Pss"), kibibytes(h.node, p, "Anonymous"))
	// Whatever started the test may have left descriptors open for all its descendants.
	ofTest, ofAgent := descriptors(1), slices.Collect(maps.Values(descriptors(agent.pid)))
	for fd, target := range descriptors(p.pid) {
		inherited := fd > 2 && ofTest[fd] == target
		if !inherited && target != os.DevNull && slices.Contains(ofAgent, target) {
			h.Errorf("the placeholder holds the agent's %s", target)
		}
	}
}

// descriptors lists a process's open files. It leaves out those with no inode of their own, which all look alike.
func descriptors(pid int) map[int]string {
	targets := map[int]string{}
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, file := range files {
		fd, _ := strconv.Atoi(filepath.Base(file))
		if target, err := os.Readlink(file); err == nil && !strings.HasPrefix(target, "anon_inode:") {
			targets[fd] = target
		}
	}
	return targets
}

func TestAgentInAPodEndsWithItsContainer(t *testing.T) {
	onPodHosts(t, func(h podHost) {
		// systemd's way of stopping a scope is a clean stop.
		agent := h.startInPod("stopped")
		h.signalContainer("stopped", unix.SIGTERM, unix.SIGCONT)
		h.until("the agent has stopped", agent.exited)
		h.expectNothingLeft()

		agent = h.startInPod("killed")
		if crashes := h.status(agent).Inherited.Crashes; crashes != 0 {
			h.Errorf("a stop counted as %d crashes", crashes)
		}
		h.signalContainer("killed", unix.SIGCONT)
		h.throughout(300*time.Millisecond, "the agent outlives a SIGCONT", alive(agent))
		h.signalContainer("killed", unix.SIGKILL)
		h.until("the agent is dead", agent.exited)

		agent = h.startInPod("crashed")
		if crashes := h.status(agent).Inherited.Crashes; crashes != 1 {
			h.Errorf("a kill counted as %d crashes", crashes)
		}
		h.end(agent, unix.SIGKILL)
		h.until("the container is empty", func() bool { return len(members(h.top, containerCgroup("crashed"))) == 0 })
		if !exists(filepath.Join(h.top, agentCgroupName)) {
			h.Fatal("there is no cgroup to clean up")
		}
		opts := Options{RunDir: runDir, HostRoot: h.root, Logger: slog.Default()}
		must(h.T, Dismantle(h.Context(), opts, func(Remains) error { return nil }, func() error { return nil }))
		h.expectNothingLeft()
	})
}

func TestAgentInAPodIsRolledOut(t *testing.T) {
	onPodHosts(t, func(h podHost) {
		h.script.Want = true
		old := h.startInPod("old")
		next := h.launch("next")
		h.until("both agents are in the cgroup", func() bool { return slices.Contains(members(h.top, agentCgroupName), next.pid) })
		h.end(old, unix.SIGTERM)
		h.signalContainer("old", unix.SIGKILL)
		h.until("Check passes", func() bool { return h.status(next).Check == "" })
		h.until("the new agent is alone in the cgroup", func() bool { return slices.Equal(members(h.top, agentCgroupName), []int{next.pid}) })

		// A guard that outlives its agent removes the cgroup.
		h.end(next, unix.SIGKILL)
		h.expectNothingLeft()
	})
}

func TestAgentInAPodStaysWhereItMayNotMove(t *testing.T) {
	onPodHosts(t, func(h podHost) {
		must(h.T, unix.Mount("", h.top, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		if !h.controlled() {
			must(h.T, unix.Mount("", h.root+sandbox.CgroupRoot, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
		}
		h.set(unchanged)
		agent := h.start("agent", "TEST_POD_HOST="+h.root)
		h.status(agent)
		h.until("no placeholder is left", func() bool { return len(pids("placeholder")) == 0 })
		h.throughout(200*time.Millisecond, "the agent runs", alive(agent))
		h.end(agent, unix.SIGTERM)
		h.expectNothingLeft()
	})
}

func TestStarvedAgentIsCalledStarved(t *testing.T) {
	onNode(t, func(n *node) {
		h := n.ownCgroups()
		agent, _ := n.arm(func(s *script) { s.Patience = 600 * time.Millisecond })
		// A millisecond in each second starves it, and keeps no CPU busy.
		dir := filepath.Join(h.top, "throttled")
		must(n.T, os.Mkdir(dir, 0o755))
		if h.v2 {
			must(n.T, writeValue(dir+"/cpu.max", "1000 1000000"))
		} else {
			must(n.T, writeValue(dir+"/cpu.cfs_period_us", "1000000"))
			must(n.T, writeValue(dir+"/cpu.cfs_quota_us", "1000"))
		}
		must(n.T, writeValue(dir+"/cgroup.procs", strconv.Itoa(agent.pid)))
		n.expectLog("Killed an agent that was starved of CPU")
		// It needs a CPU to die.
		_ = writeValue(filepath.Join(h.top, "init.scope/cgroup.procs"), strconv.Itoa(agent.pid))
		n.until("the agent is dead", agent.exited)
	})
}

func TestStarvedIsToldFromHung(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		before, after scheduling
		want          bool
	}{
		"never got a CPU":       {scheduling{runnable: true}, scheduling{runnable: true}, true},
		"got one now and then":  {scheduling{}, scheduling{ran: 5 * ms, waited: 900 * ms}, true},
		"spins":                 {scheduling{runnable: true}, scheduling{runnable: true, ran: 500 * ms, waited: 500 * ms}, false},
		"sleeps":                {scheduling{ran: time.Hour, waited: time.Hour}, scheduling{ran: time.Hour, waited: time.Hour}, false},
		"woke only for a timer": {scheduling{}, scheduling{runnable: true, ran: ms, waited: ms}, false},
	} {
		c.after.at = time.Second
		if got := c.after.starvedSince(c.before); got != c.want {
			t.Errorf("an agent that %s is starved: %v", name, got)
		}
	}
}
