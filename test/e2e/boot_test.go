package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

const bootUnit = "/etc/systemd/system/picket-boot-hold.service"

func init() {
	register(
		scenario{name: "reboot-unannounced", shape: three, run: rebootUnannounced, spoils: true, soak: true, timeout: 8 * time.Minute},
		scenario{name: "poweroff", shape: withGuest, run: poweroff, spoils: true, soak: true, timeout: 15 * time.Minute},
	)
}

// rebootUnheard power-cycles a node. Its kubelet then reads its pods, and can neither post its
// boot ID nor get a token with which to start the agent.
func (e *env) rebootUnheard(n *lab.Node) (off time.Time) {
	e.Helper()
	e.ok(n.PowerOff())
	e.SetAPIFault(lab.APIFault{Status: http.StatusForbidden, Match: func(r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/nodes/"+n.Name+"/status") || strings.HasSuffix(r.URL.Path, "/picket-agent/token")
	}}, n)
	off = time.Now()
	e.ok(n.PowerOn(e.ctx))
	return off
}

// awaitTried waits until the kubelet has made the pod's cgroup and has had the time to start it, and demands that it did not.
func (e *env) awaitTried(n *lab.Node, w *lab.Workload, off time.Time) {
	e.Helper()
	e.until("the kubelet to try "+w.Name, func() error {
		_, err := n.Run(e.ctx, "sh", "-c", "find /sys/fs/cgroup/ -name pod"+w.First.PodUID+" | grep .")
		return err
	})
	e.hold(grace)
	e.stillOff(w, off)
}

func (e *env) stillOff(w *lab.Workload, off time.Time) {
	e.Helper()
	if since := e.witness(w).Since(off).Where(func(r witness.Record) bool { return r.By.PodUID == w.First.PodUID }); len(since) > 0 {
		e.Fatalf("%s has started after the reboot", since[0].By)
	}
}

// A node with the DaemonSet's agent reboots before a late release, and nothing in the API shows
// it. Then it does so disarmed, under a pod that depends on a link.
func rebootUnannounced(e *env) {
	n, err := e.AddNode(e.ctx, lab.NodeSpec{Systemd: true})
	e.ok(err)
	e.confined(n)
	// The lab gives a host a boot ID of its own, and its containers see the machine's. The hold has to agree with the agent.
	machineBoot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	e.ok(err)
	e.putOn(n, "/etc/machine-boot", machineBoot, 0o644)
	e.amendUnit(n, path.Base(bootUnit), "BindReadOnlyPaths=/etc/machine-boot:/proc/sys/kernel/random/boot_id")
	e.settled()
	e.awaitStatus("no gap", func(s product.NodeStatus) bool { return len(s.Gaps) == 0 }, n)
	w := e.writer(lab.Writer{Name: "db", On: n, Kind: lab.StatefulSet})
	// A pod that starts at once shows that this kubelet would have started the other.
	exempt := e.writer(lab.Writer{Name: "exempt", On: n, Labels: mode("exempt")})
	e.awaitSpared(n)

	var wake []func()
	for _, host := range e.controllerNodes() {
		wake = append(wake, e.suspend(host, e.solePicket(host, "controller").PID))
	}
	boot := e.object(n).Status.NodeInfo.BootID
	off := e.rebootUnheard(n)
	e.awaitResumed(exempt)
	e.awaitTried(n, w, off)
	for _, resume := range wake {
		resume()
	}
	e.ordered(w)
	if agents := picketsOn(n, "agent"); len(agents) > 0 || e.object(n).Status.NodeInfo.BootID != boot {
		e.Fatalf("the reboot was announced: the agents are %v", agents)
	}
	e.healAndSettle()
	e.stillOff(w, off)
	e.awaitStatus("no gap", func(s product.NodeStatus) bool { return len(s.Gaps) == 0 }, n)
	e.step("the pod has moved, and the node is readmitted")

	linked := e.writer(lab.Writer{Name: "linked", On: n, Labels: map[string]string{"linked": "yes"}})
	free := e.writer(lab.Writer{Name: "free", On: n})
	e.mustPicket("disarm", n.Name)
	e.pushConfig("profile: fast\nlink:\n  selector: linked=yes\n")
	e.awaitInFile(n, "/var/lib/picket/config.yaml", "linked")
	off = e.rebootUnheard(n)
	e.awaitTried(n, linked, off)
	e.ClearAPIFaults()
	e.awaitResumed(free)
	e.stillOff(linked, off)
	e.step("the linked pod has not started")

	e.pushConfig("profile: fast\n")
	e.awaitResumed(linked)
	e.mustPicket("arm", n.Name)
	e.settled()
	// This takes the agent off the node, as an uninstall does. A released pod is still banned there,
	// so the unit stays until a cleanup.
	e.kubectl("label", "node", n.Name, "picket.dev/agent=systemd")
	e.awaitGone(n)
	_, err = n.Run(e.ctx, "/var/lib/picket/boot-hold", "cleanup", "--local")
	e.ok(err)
	for _, file := range []string{bootUnit, "/var/lib/picket/boot-hold"} {
		if _, err := os.Lstat(n.Path(file)); !errors.Is(err, os.ErrNotExist) {
			e.Errorf("%s is left: %v", file, err)
		}
	}
	e.kubectl("label", "node", n.Name, "picket.dev/agent-")
}

// shutdownTime is how long the pods of a machine that shuts down go on after SIGTERM.
const shutdownTime = 6 * time.Second

// The guest is shut down three times: with no drain, with the kubelet's graceful shutdown, and drained.
func poweroff(e *env) {
	n := e.guest()
	slow := func(name string) *lab.Workload {
		return e.writer(lab.Writer{Name: name, On: n, Kind: lab.StatefulSet, Mutate: func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "-linger="+shutdownTime.String())
		}})
	}
	shutDown := func(verb string, w *lab.Workload) {
		asked := time.Now()
		_, _ = n.Run(e.ctx, "systemctl", verb) // The shutdown may end the command first.
		if w != nil {
			if took := e.ordered(w).LastOld.Time.Sub(asked); took < shutdownTime {
				e.Errorf("%s was stopped after %s, and did not get its time", w.Name, took)
			}
		}
		e.until("the guest to be off", func() error {
			if slices.ContainsFunc(n.Processes(), func(p lab.Process) bool { return strings.Contains(strings.Join(p.Args, " "), "qemu-system") }) {
				return errors.New("QEMU runs")
			}
			return nil
		})
		e.Logf("%s took %s", verb, time.Since(asked).Round(time.Second))
		e.ok(n.PowerOff())
	}
	bootAgain := func() {
		e.healAndSettle()
		e.awaitStatus("no gap", func(s product.NodeStatus) bool { return len(s.Gaps) == 0 }, n)
	}

	shutDown("poweroff", slow("undrained"))
	e.awaitPartitioned(n, "Shutdown")
	bootAgain()
	e.step("with no drain")

	_, err := n.Run(e.ctx, "sh", "-ec", `systemctl unmask systemd-logind; systemctl start dbus systemd-logind
		printf 'shutdownGracePeriod: 40s\nshutdownGracePeriodCriticalPods: 15s\n' >>/var/lib/lab/kubelet.yaml`)
	e.ok(err)
	e.ok(n.Restart(lab.Kubelet))
	e.until("the kubelet to delay shutdowns", func() error {
		locks, err := n.Run(e.ctx, "systemd-inhibit", "--list", "--no-pager")
		if err == nil && !strings.Contains(locks, "kubelet") {
			err = fmt.Errorf("the locks are %q", locks)
		}
		return err
	})
	shutDown("reboot", slow("graceful"))
	bootAgain()
	e.step("with the kubelet's graceful shutdown")

	e.kubectl("drain", n.Name, "--ignore-daemonsets")
	shutDown("poweroff", nil)
	e.awaitStatus("a disarmed node", func(s product.NodeStatus) bool { return s.State == "disarmed" && s.Reason == "Shutdown" && !s.Tainted }, n)
	if slices.Contains(e.events(n), "ReleaseBlocked") {
		e.Errorf("a shutdown has paged: %v", e.events(n))
	}
	e.kubectl("uncordon", n.Name)
}
