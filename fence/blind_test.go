package fence

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/sandbox"
)

// fenceBlind is an agent without hostPID. Once its fence is verified, it writes
// what Check had said.
func fenceBlind(path string) error {
	if err := sandbox.Mount("proc", "/proc", "proc", 0); err != nil {
		return err
	}
	f, err := New(Config{HostRoot: "/"})
	if err != nil {
		return err
	}
	said := f.Check(context.Background())
	f.Enforce(Order{Others: Kill})
	if !poll(func() bool { return f.Report().Verified }) {
		return fmt.Errorf("not verified: %+v", f.Report())
	}
	return os.WriteFile(path, fmt.Append(nil, said), 0o600)
}

func TestCgroupTasksOutsideOurPIDNamespace(t *testing.T) {
	eachLayout(t, func(n *node) {
		p := n.pod()
		w := p.writer()
		agent := n.spawn("blind", "", unix.CLONE_NEWPID|unix.CLONE_NEWNS).release()
		n.await("the agent has finished", agent.dead)
		said, err := os.ReadFile(agent.path)
		must(n, err)
		if exists(p.file("pids", "pids.max")) && !strings.Contains(string(said), "hostPID") {
			n.Errorf("Check: %s", said)
		}
		w.assertStill()
	})
}
