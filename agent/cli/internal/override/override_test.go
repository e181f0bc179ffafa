package override

import (
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/suspension"
	"github.com/picket-dev/picket/agent/internal/core"
)

var (
	noon   = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	timing = core.Timing{
		Term: 5 * time.Second, Margin: time.Second, Heartbeat: time.Second, Suspect: 1500 * time.Millisecond, Renewal: 10 * time.Second, Grace: 10 * time.Second,
	}
)

func lasting(d time.Duration) codec.Suspension { return codec.Suspension{Until: noon.Add(d)} }

func TestWhoHasConfirmed(t *testing.T) {
	for _, c := range []struct {
		record          core.Record
		disarmed, armed bool
	}{
		{core.Record{State: core.Armed}, false, true},
		{core.Record{State: core.Armed, Held: true}, false, false},
		{core.Record{State: core.Revoked}, false, false},
		{core.Record{State: core.Disarmed, Reason: core.ReasonSuspended, Detail: suspension.Describe(lasting(time.Hour))}, true, false},
		{core.Record{State: core.Disarmed, Reason: core.ReasonSuspended, Detail: suspension.Describe(lasting(time.Minute))}, false, false},
		{core.Record{State: core.Disarmed, Reason: core.ReasonStopped}, true, false},
		{core.Record{State: core.Disarmed, Reason: core.ReasonNoJury}, false, false},
		{core.Record{State: core.Disarmed, Reason: core.ReasonDryRun}, false, true},
	} {
		for want, confirmed := range map[core.State]bool{core.Disarmed: c.disarmed, core.Armed: c.armed} {
			if got := answer(want, suspension.Set{All: new(lasting(time.Hour))}, c.record); got.Confirmed != confirmed || (got.Detail == "") != confirmed {
				t.Errorf("asked to be %s: %+v", want, got)
			}
		}
	}
}

func TestUnconfirmedNodesAreNamedInPlainText(t *testing.T) {
	unreadable := new(coordinationv1.Lease)
	unreadable.Name = "a\x1b[2J\nb"
	result := confirm(suspension.All, core.Disarmed, suspension.Set{}, []*coordinationv1.Lease{unreadable})
	var out strings.Builder
	if err := result.Print(&out); err != nil || result.Confirmed || confirm("a", core.Disarmed, suspension.Set{}, nil).Confirmed {
		t.Fatalf("%+v, %v", result, err)
	}
	if text := out.String(); !strings.Contains(text, "may still fence") || strings.Contains(text, "\x1b") || strings.Contains(text, "\nb") {
		t.Errorf("it printed %q", text)
	}
}

func silent() core.Sighting {
	return core.Sighting{
		NodeUID: "node", BootID: "boot", Kubelet: "7", KubeletTerm: 40 * time.Second,
		Lease: core.Lease{UID: "lease", Version: "9", Record: core.Record{
			Self:  core.Self{Node: "x", NodeUID: "node", BootID: "earlier", AgentPod: "agent"},
			State: core.Armed, Revision: 4, Renewed: 4, Timing: timing, Jury: core.Jury{{Node: "j", ID: "j"}},
		}},
		Jurors: map[core.NodeName]core.Lease{"j": {Record: core.Record{Renewed: 1, Reports: []core.Report{{Node: "x"}}}}},
	}
}

const began = core.Instant(time.Hour)

// revocation is what the command writes about a node that stays as it is.
func revocation(t *testing.T, s core.Sighting) core.Lease {
	t.Helper()
	check, _ := core.NewPowerOffCheck(began, s)
	write, objection := check.Decide(check.End, s)
	if write == nil {
		t.Fatal(refusal(objection))
	}
	return *write
}

func TestSignsOfLife(t *testing.T) {
	juror := func(reason core.Reason, trouble core.Trouble) func(*core.Sighting) {
		return func(s *core.Sighting) {
			s.Jurors["j"] = core.Lease{Record: core.Record{Renewed: 2, Trouble: trouble, Reports: []core.Report{{Node: "x", Reason: reason}}}}
		}
	}
	for name, c := range map[string]struct {
		change func(*core.Sighting)
		alive  bool
	}{
		"only a report from before":        {func(*core.Sighting) {}, false},
		"the controller writes":            {func(s *core.Sighting) { s.Lease.Revision++ }, false},
		"a juror reports it silent":        {juror(core.ReasonIsolated, 0), false},
		"a juror hears nobody":             {juror("", core.TroubleGossip), false},
		"a juror hears it":                 {juror("", 0), true},
		"a juror hears that it has no API": {juror(core.ReasonLeaseLost, 0), true},
		"so does one with gossip trouble":  {juror(core.ReasonLeaseLost, core.TroubleGossip), true},
		"its agent writes":                 {func(s *core.Sighting) { s.Lease.Renewed++ }, true},
		"its Lease is made anew":           {func(s *core.Sighting) { s.Lease.UID = "other" }, true},
		"its kubelet renews":               {func(s *core.Sighting) { s.Kubelet = "8" }, true},
		"it boots":                         {func(s *core.Sighting) { s.BootID = "next" }, true},
	} {
		s := silent()
		c.change(&s)
		check, _ := core.NewPowerOffCheck(began, silent())
		if write, objection := check.Decide(check.End, s); errors.Is(refusal(objection), ErrAlive) != c.alive || (write == nil) != c.alive {
			t.Errorf("%s: %v, and it writes %+v", name, refusal(objection), write)
		}
	}
}

func TestCheckOutlastsTheSlowestJurorsRenewal(t *testing.T) {
	s := silent()
	s.Jurors["j"] = core.Lease{Record: core.Record{Timing: core.Timing{Renewal: time.Minute}}}
	check, _ := core.NewPowerOffCheck(began, s)
	if write, _ := check.Decide(check.End-1, s); write != nil || check.End.Since(began) != time.Minute+timing.Suspect {
		t.Errorf("it takes %s, and before that writes %+v", check.End.Since(began), write)
	}
}

func TestWarningNamesWhatIsUnproven(t *testing.T) {
	vote := func(id core.JurorID, revision core.Revision) func(*core.Sighting) {
		return func(s *core.Sighting) {
			s.Jurors["j"] = core.Lease{Record: core.Record{Juror: id, Reports: []core.Report{{Node: "x", Vote: core.Stamp{Lease: "lease", Revision: revision}}}}}
		}
	}
	for _, c := range []struct {
		change func(*core.Sighting)
		want   string
	}{
		{func(s *core.Sighting) { s.BootID = "next" }, "has booted"},
		{func(s *core.Sighting) { s.Lease.State = core.Disarmed }, "is disarmed"},
		{func(s *core.Sighting) { s.Lease.Incomplete = true }, "could not stop"},
		{func(s *core.Sighting) { s.Lease.Unfenceable = []core.UnfenceablePod{{UID: "db"}} }, "cannot fence 1 pod"},
		{vote("j", 3), "0 of the 1 votes"},
		{vote("successor", 4), "0 of the 1 votes"},
		{vote("j", 4), "agent is removed"},
	} {
		s := silent()
		s.Lease.BootID = s.BootID
		c.change(&s)
		if got := warning(s); !strings.Contains(got, c.want) || !strings.Contains(got, "may run twice") {
			t.Errorf("%q does not say %q", got, c.want)
		}
	}
}

func TestOutputSaysWhenTheSuspensionInForceEnds(t *testing.T) {
	var s suspension.Set
	s.Suspend(suspension.All, lasting(time.Hour))
	s.Suspend("a", lasting(time.Minute))
	s.Suspend("b", codec.Suspension{})
	for target, want := range map[suspension.Target]time.Time{suspension.All: noon.Add(time.Hour), "a": noon.Add(time.Hour), "b": {}} {
		if got := confirm(target, core.Disarmed, s, nil).Until; !got.Equal(want) {
			t.Errorf("for %q it is %s, want %s", target, got, want)
		}
	}
}

func TestRevocationCoversOneRevisionAndOneBoot(t *testing.T) {
	s := silent()
	lease, err := codec.DecodeLease(codec.EncodeLease(revocation(t, s), noon))
	if err != nil || lease.UID != "lease" || lease.Version != "9" || lease.Revision != 5 || lease.Renewed != 4 {
		t.Fatalf("%+v, %v", lease, err)
	}
	for boot, listed := range map[core.BootID]bool{"boot": true, "next": false} {
		now := core.Instant(time.Hour)
		controller := core.NewController(now)
		controller.SetLease(now, lease)
		plan := core.NewQueue(controller, "").Next(now.Add(timing.Term))[0].Decide(core.Facts{
			Node: core.NodeFacts{UID: "node", BootID: boot}, Lease: &lease,
			Pods: []core.BoundPod{{Pod: core.Pod{UID: "db", Mode: core.ModeFence, Owned: true}}},
		})
		if len(plan.Delete) > 0 || (plan.Write != nil) != listed {
			t.Errorf("in the boot %q the controller plans %+v", boot, plan)
		}
	}
	s.Lease.Reason = core.ReasonDryRun
	if check, objection := core.NewPowerOffCheck(began, s); refusal(objection) == nil || check.End.Since(began) != 11500*time.Millisecond {
		t.Errorf("a dry run is refused with %v; the check takes %s", refusal(objection), check.End.Since(began))
	}
}

func TestRevocationVouchesForQueuedWritesToo(t *testing.T) {
	s := silent()
	s.Lease.Spared, s.Lease.Unfenceable = []core.PodUID{"db"}, []core.UnfenceablePod{{UID: "db", Reason: core.ReasonNoShutdown}}
	s.Lease.Stuck = []core.StuckVolume{{Volume: "pv-1"}}
	lease := revocation(t, s)
	if fate := core.Forecast(core.Pod{UID: "db", Mode: core.ModeFence, Owned: true, HasVolume: true}, lease.Record); !fate.Released || len(lease.Stuck) > 0 {
		t.Errorf("the pod's fate is %+v, and %v are still stuck", fate, lease.Stuck)
	}
}
