package e2e

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/picket-dev/picket/test/internal/product"
	"github.com/picket-dev/picket/test/lab"
)

func init() {
	register(
		scenario{name: "disarm", shape: three, run: disarm, soak: true},
		scenario{name: "powered-off", shape: five, run: poweredOff},
		scenario{name: "not-powered-off", shape: three, run: notPoweredOff, soak: true},
	)
}

// refuses demands that the command exits with the code, and says why.
func (e *env) refuses(want int, why string, args ...string) {
	e.Helper()
	if out, code := e.picket(args...); code != want || !strings.Contains(out, why) {
		e.Errorf("picket %v exited with %d, want %d and %q:\n%s", args, code, want, why, out)
	}
}

// A disarmed node stays so through a sync and a restart, and does not fence.
func disarm(e *env) {
	n := e.node(1)
	e.untouched(e.writersOn(n)...)
	e.noEvents("Fenced", "Revoked")
	e.refuses(2, `there is no node "node-9"`, "disarm", "node-9")

	e.Log(e.mustPicket("disarm", n.Name, "--note", "new switch"))
	suspended := disarmedFor("Suspended", "new switch")
	e.awaitStatus("the node suspended", suspended, n)
	// Events are listed in order, and the first may be from just before the scenario.
	earlier := len(e.events(n))
	manifest, err := product.Render(e.ctx, "config: {profile: fast}")
	e.ok(err)
	e.ok(e.Apply(e.ctx, manifest))

	e.step("all nodes, for a while, and one is cut off meanwhile")
	var all struct {
		Version   int
		Confirmed bool
		Nodes     []struct{ Name, Reason string }
	}
	e.ok(json.Unmarshal([]byte(e.mustPicket("disarm", "--all", "--for", "5s", "-o", "json")), &all))
	if all.Version != 1 || !all.Confirmed || len(all.Nodes) != 3 || all.Nodes[2].Reason != "Suspended" {
		e.Errorf("disarm --all gave %+v", all)
	}
	e.ok(e.Isolate(n))
	e.hold(term + maxSilence)
	e.ok(e.Restore(e.ctx))
	e.awaitStatus("the others armed again", inState("armed"), e.others(n)...)
	e.awaitStatus("the node still suspended", suspended, n)

	e.step("new agents: one cannot read what was asked for now, and one has no right to")
	ofConfigMaps := func(r *http.Request) bool { return sentBy(r, "agent") && strings.HasSuffix(r.URL.Path, "/configmaps") }
	e.SetAPIFault(lab.APIFault{Status: http.StatusTooManyRequests, Match: ofConfigMaps}, n)
	e.SetAPIFault(lab.APIFault{Status: http.StatusForbidden, Match: ofConfigMaps}, e.node(2))
	e.renewAgents(n, e.node(2))
	e.awaitStatus("both waiting", disarmedFor("Starting", "picket-suspensions"), n, e.node(2))
	e.hold(2 * term)
	e.awaitStatus("both still waiting", disarmedFor("Starting", "picket-suspensions"), n, e.node(2))
	e.ClearAPIFaults()
	e.awaitStatus("the node that is not suspended armed", inState("armed"), e.node(2))
	e.awaitStatus("the node suspended", suspended, n)
	if got := e.events(n)[earlier:]; slices.Contains(got, "Armed") {
		e.Errorf("the suspended node has armed: %v", got)
	}
	e.step("arm")
	e.Log(e.mustPicket("arm", n.Name))
}

// A node loses power while half of its jurors cannot vote.
func poweredOff(e *env) {
	victim := e.node(4)
	writer := e.writer(lab.Writer{Name: "writer", On: victim, Kind: lab.StatefulSet})
	e.refuses(2, "--confirm-powered-off", "release", victim.Name)
	e.refuses(1, "is not powered off", "release", victim.Name, "--confirm-powered-off")

	e.step("power off")
	e.SetAPIFault(lab.APIFault{Status: http.StatusForbidden, Match: func(r *http.Request) bool { return sentBy(r, "agent") }}, e.node(1), e.node(2))
	e.ok(victim.PowerOff())
	e.awaitStopped(writer)
	var release struct {
		Done    bool
		Warning string
		Pods    []struct {
			Name, UID string
			Deleted   bool
		}
	}
	out := e.mustPicket("release", victim.Name, "--confirm-powered-off", "-o", "json")
	e.ok(json.Unmarshal([]byte(out), &release))
	if p := release.Pods; !release.Done || len(p) != 1 || p[0].Name != "writer-0" || p[0].UID != writer.First.PodUID || !p[0].Deleted {
		e.Errorf("release gave %s", out)
	}
	if !strings.Contains(release.Warning, "of the 3 votes") {
		e.Errorf("the release was not for want of votes: %s", out)
	}
	e.step("released")
	e.awaitPartitioned(victim, "PoweredOff")
	e.awaitWarning(victim, "Revoked", "An operator has confirmed")
	e.ordered(writer)
}

// The operator is wrong, about a node that does not fence. A juror's word stops the
// command. With no juror to hear the node, all that is left is to say what is at stake.
func notPoweredOff(e *env) {
	n := e.node(1)
	writer := e.writer(lab.Writer{Name: "writer", On: n})
	e.mustPicket("disarm", n.Name)
	e.SetAPIFault(lab.APIFault{Status: http.StatusServiceUnavailable}, n)
	e.hold(term / 2) // Requests that were on their way have landed.
	e.refuses(1, "its juror", "release", n.Name, "--confirm-powered-off")

	e.step("cut off")
	e.ok(e.Isolate(n))
	const warning = "its pods may run twice: it is disarmed"
	if out := e.mustPicket("release", n.Name, "--confirm-powered-off"); !strings.Contains(out, warning) {
		e.Errorf("release printed %s", out)
	}
	e.awaitWarning(n, "Revoked", warning)
	_, err := writer.AwaitReplacement(e.ctx)
	e.ok(err)
	e.until("two writers", func() error {
		if e.witness(writer).NoOverlap() == nil {
			return errors.New("the writes are in order")
		}
		return nil
	})

	e.step("heal")
	e.ok(e.Restore(e.ctx))
	e.awaitWarning(n, "Fenced", "")
	e.awaitStatus("the node suspended again", disarmedFor("Suspended", ""), n)
	if slices.ContainsFunc(n.Processes(), func(p lab.Process) bool { return strings.Contains(p.Cgroup, writer.First.PodUID) }) {
		e.Error("the old writer is still running")
	}
	e.mustPicket("arm", n.Name)
}
