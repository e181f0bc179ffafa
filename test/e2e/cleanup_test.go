package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() { register(scenario{name: "cleanup", shape: three, run: cleanupOffline, soak: true}) }

// A fenced node with no API, no kubelet and no agent is cleaned up by hand.
func cleanupOffline(e *env) {
	victim := e.node(3)
	paused := e.writer(lab.Writer{Name: "paused", On: victim, Kind: lab.StatefulSet, Labels: mode("pause")})
	refused := func(why string, flags ...string) {
		e.Helper()
		if _, err := e.cleanupOn(victim, flags...); err == nil || !strings.Contains(err.Error(), why) {
			e.Fatalf("got %v, want a refusal with %q", err, why)
		}
	}
	refused("stop the agent first", "--force")
	refused("give the agent's own --run-dir", "--force", "--run-dir=/run/elsewhere")
	agent := e.solePicket(victim, "agent")
	e.ok(e.Isolate(victim))
	victim.Stop(lab.Kubelet)
	e.ordered(paused)
	e.ok(victim.Signal(agent.PID, syscall.SIGKILL))
	e.until("a stand-in", func() error {
		if agents := picketsOn(victim, "agent"); len(agents) != 1 || !slices.Contains(agents[0].Args, "--stand-in") {
			return fmt.Errorf("there are %v", agents)
		}
		return nil
	})

	refused("this node is fenced")
	if err := e.holds(victim); err == nil || len(picketsOn(victim, "guard")) != 1 {
		e.Fatal("a refusal ended the hold or the guard")
	}
	out, err := e.cleanupOn(victim, "--force")
	e.ok(err)
	for _, want := range []string{"Warning: this node is fenced", "Stopped the guard", paused.First.PodUID} {
		if !strings.Contains(out, want) {
			e.Errorf("it does not say %q:\n%s", want, out)
		}
	}
	if err := e.gone(victim); err != nil {
		e.Error(err)
	}
	if _, err := e.cleanupOn(victim); err != nil {
		e.Errorf("with nothing left to clean: %v", err)
	}
	// The paused process would write again now, had it been thawed.
	e.hold(500 * time.Millisecond)
}

// cleanupOn runs picket cleanup --local inside one of the lab's hosts.
func (e *env) cleanupOn(n *lab.Node, flags ...string) (string, error) {
	e.Helper()
	const inHost = "/var/lib/picket-command"
	binary, err := product.Binary()
	e.ok(err)
	if _, err := os.Stat(n.Path(inHost)); err != nil {
		program, err := os.ReadFile(binary)
		e.ok(err)
		e.ok(os.WriteFile(n.Path(inHost), program, 0o700))
	}
	// A lab host has a made-up boot ID. With a /proc of its own, the command sees the same as the agent's container.
	return n.Run(e.ctx, append([]string{"unshare", "--mount-proc", inHost, "cleanup", "--local"}, flags...)...)
}
