package e2e

import (
	"errors"
	"time"

	"github.com/picket-dev/picket/test/lab"
	"github.com/picket-dev/picket/test/lab/witness"
)

// plain is Kubernetes without picket, for the runs that show what goes wrong.
var plain = &shape{name: "plain", config: lab.Config{Nodes: 5}}

func init() {
	register(scenario{name: "lease-lost-control", shape: plain, run: leaseLostControl})
}

// A node loses only the API. Kubernetes starts a second writer while the first
// runs on, and a connected client never leaves the first.
func leaseLostControl(e *env) {
	writer := e.writer(lab.Writer{Name: "writer", On: e.node(1), Toleration: time.Second})
	client := e.client(lab.Client{Name: "client", On: e.node(2), Of: writer})
	e.untouched(e.writer(lab.Writer{Name: "bystander", On: e.node(3)}))

	cut := time.Now()
	e.ok(e.Cut(e.node(1), e.Node(lab.ControlPlane)))
	second, err := writer.AwaitReplacement(e.ctx)
	e.ok(err)
	e.Logf("a second writer started %s after the cut", second.Time.Sub(cut).Round(time.Second))

	// Once a new client reaches the new pod, the Service has moved on the old client's node.
	newcomer := e.client(lab.Client{Name: "newcomer", On: e.node(2), Of: writer})
	if answer, _ := e.witness(newcomer).Only(witness.Answer).Last(); answer.Server != second.By {
		e.Fatalf("a new client reached %s, want %s", answer.Server, second.By)
	}
	moved := time.Now()
	e.hold(3 * time.Second)

	if _, err := e.witness(writer).Ordered(writer.First); errors.Is(err, witness.ErrOverlap) {
		e.Log(err)
	} else {
		e.Errorf("want two writers, got %v", err)
	}
	heard := e.witness(client).Since(moved)
	if len(heard) == 0 {
		e.Error("the client heard nothing, want answers from the old pod")
	}
	for _, r := range heard {
		if r.Server != writer.First {
			e.Fatalf("the client left the old pod: %+v", r)
		}
	}
	e.Logf("the client is still served by %s", writer.First)
}
