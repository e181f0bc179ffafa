package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "state-lost", shape: three, run: stateLost},
		scenario{name: "uninstall", shape: three, run: uninstall, spoils: true},
	)
}

// An agent loses its state file while a released pod is still banned. It learns of
// the ban again from its guard.
func stateLost(e *env) {
	victim := e.node(2)
	writer := e.writer(lab.Writer{Name: "writer", On: victim, Kind: lab.StatefulSet})
	e.ok(e.Cut(victim, e.others(victim)...))
	e.ordered(writer)
	e.ok(e.HealAll())
	e.awaitStatus("the node armed", inState("armed"), victim)

	agent := e.solePicket(victim, "agent")
	e.suspend(victim, agent.PID)
	state := "/var/lib/picket/state.json"
	e.ok(os.WriteFile(victim.Path(state), []byte("garbage"), 0o600))
	e.ok(victim.Signal(agent.PID, syscall.SIGKILL))
	e.awaitInFile(victim, "/run/picket/stand-in.log", "a state file that cannot be read")
	e.awaitInFile(victim, state, writer.First.PodUID)
}

// The whole manifest is deleted, so the agents lose their rights before they can disarm.
func uninstall(e *env) {
	e.untouched(e.writersOn(e.Nodes()...)...)
	root, err := product.Root()
	e.ok(err)

	e.kubectl("delete", "--namespace=", "--wait=false", "--filename", filepath.Join(root, "deploy", "picket.yaml"))
	for _, n := range e.Nodes() {
		e.until("picket to leave "+n.Name, func() error {
			if left := append(picketsOn(n, "agent"), picketsOn(n, "guard")...); len(left) > 0 {
				return fmt.Errorf("there are %v", left)
			}
			return e.leftovers(n)
		})
	}
	e.kubectl("wait", "--for=delete", "--timeout=2m", "namespace/"+product.Namespace)
	e.ok(product.Install(e.ctx, e.Cluster, "fast"))
}
