package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

const guardLog = "/run/picket/guard.log"

// One node's agent is stopped, another's container is killed, and both are cut.
func agentHung(e *env) {
	hung, killed := e.node(1), e.node(2)
	w := e.writers(
		lab.Writer{Name: "hung", On: hung, Kind: lab.StatefulSet},
		lab.Writer{Name: "killed", On: killed, Kind: lab.StatefulSet},
	)
	// A kubelet might restart the container in time, and hide a guard that does nothing.
	killed.Stop(lab.Kubelet)
	container := e.solePicket(killed, "agent").Cgroup

	e.suspend(hung, e.solePicket(hung, "agent").PID)
	for _, p := range killed.Processes() {
		if p.Cgroup == container {
			e.ok(killed.Signal(p.PID, syscall.SIGKILL))
		}
	}
	e.ok(e.Isolate(hung, killed))
	e.ordered(w[0])
	e.ordered(w[1])
	e.awaitInFile(hung, guardLog, "Killed an agent that hung")
	e.awaitInFile(killed, guardLog, "started a stand-in")
}

// One agent crashes once. Then every agent crashes over and over.
func agentCrash(e *env) {
	nodes := e.Nodes()
	e.untouched(e.writersOn(nodes...)...)
	e.noEvents("Fenced", "Revoked")

	once := e.node(3)
	crashed := e.solePicket(once, "agent")
	e.ok(once.Signal(crashed.PID, syscall.SIGKILL))
	e.awaitInFile(once, guardLog, "started a stand-in")
	e.until("the real agent to be back", func() error {
		if agents := picketsOn(once, "agent"); len(agents) != 1 || agents[0].PID == crashed.PID || slices.Contains(agents[0].Args, "--stand-in") {
			return fmt.Errorf("there are %v", agents)
		}
		return nil
	})
	e.hold(term)
	if got := e.events(once); slices.Contains(got, "Disarmed") {
		e.Errorf("one crash gave the Events %v", got)
	}

	// Every agent, real or stand-in, lives for a second until its node is disarmed.
	born := map[int]time.Time{}
	e.until("the alert for every node", func() (err error) {
		metrics := e.controllerMetrics()
		for _, n := range nodes {
			if strings.Contains(metrics, fmt.Sprintf(`picket_node_state{node=%q,reason="CrashLoop",state="disarmed"} 1`, n.Name)) {
				continue
			}
			err = fmt.Errorf("there is none for %s", n.Name)
			for _, agent := range picketsOn(n, "agent") {
				if born[agent.PID].IsZero() {
					born[agent.PID] = time.Now()
				} else if time.Since(born[agent.PID]) > time.Second {
					_ = n.Signal(agent.PID, syscall.SIGKILL) // It may have made way for another.
				}
			}
		}
		return err
	})
	for _, n := range nodes {
		e.awaitWarning(n, "Disarmed", "keeps crashing")
	}
	e.awaitStatus("CrashLoop", disarmedFor("CrashLoop", "crashes within a minute"), nodes...)

	// A clean restart arms without the minute's wait.
	disarmed := time.Now()
	e.renewAgents(nodes...)
	e.settled()
	if took := time.Since(disarmed); took > 45*time.Second {
		e.Errorf("arming after a clean restart took %s", took)
	}
}

// While a node is fenced, its agent's pod is replaced, its containerd restarts,
// and its limits are rewritten as systemd would.
func agentReplaced(e *env) {
	victim := e.node(5)
	// Nothing releases a bare pod, so its kubelet keeps trying to start it.
	w := e.writers(lab.Writer{Name: "bare", On: victim, Kind: lab.BarePod}, lab.Writer{Name: "writer", On: victim})
	bare, writer := w[0], w[1]
	oldGuard := e.solePicket(victim, "guard")
	limit := podCgroupFile(victim, bare, "pids", "pids.max")
	rewriteLimit := func() {
		e.ok(os.WriteFile(victim.Path(limit), []byte("max"), 0))
		e.awaitInFile(victim, limit, "0\n")
	}

	e.ok(e.Cut(victim, e.others(victim)...))
	e.ordered(writer)
	e.awaitStopped(bare)
	stopped := time.Now()
	rewriteLimit()

	e.renewAgents(victim)
	e.until("the new agent's guard to replace the old", func() error {
		if guards := picketsOn(victim, "guard"); len(guards) != 1 || guards[0].PID == oldGuard.PID {
			return fmt.Errorf("there are %v", guards)
		}
		return nil
	})
	e.ok(victim.Restart(lab.Containerd))
	rewriteLimit()
	e.awaitRetries(victim, bare, 2)

	e.awaitStatus("the node revoked", inState("revoked"), victim)
	if writes := e.witness(bare).Since(stopped); len(writes) > 0 {
		e.Errorf("the hold was lost: %s wrote", writes[0].By)
	}
	e.unreleased(bare)
}

// controllerMetrics scrapes one replica of the controller.
func (e *env) controllerMetrics() string {
	e.Helper()
	pods, err := e.WaitPods(e.ctx, product.Namespace, product.Controllers, 3)
	e.ok(err)
	body, err := e.Client.CoreV1().Pods(product.Namespace).ProxyGet("http", pods[0].Name, "9959", "/metrics", nil).DoRaw(e.ctx)
	e.ok(err)
	return string(body)
}

// awaitWarning waits for a Warning Event of this scenario on the node.
func (e *env) awaitWarning(n *lab.Node, reason, text string) {
	e.Helper()
	e.until(fmt.Sprintf("the warning %s on %s", reason, n.Name), func() error {
		list, err := e.Client.CoreV1().Events(metav1.NamespaceDefault).List(e.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + n.Name + ",reason=" + reason})
		if err != nil {
			return err
		}
		for _, event := range list.Items {
			if event.Type == corev1.EventTypeWarning && strings.Contains(event.Message, text) && !event.FirstTimestamp.Time.Before(e.began.Truncate(time.Second)) {
				return nil
			}
		}
		return fmt.Errorf("none of %d says %q", len(list.Items), text)
	})
}
