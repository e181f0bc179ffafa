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

func silent() sighting {
	return sighting{
		nodeUID: "node", bootID: "boot", kubelet: "7", kubeletTerm: 40 * time.Second,
		lease: core.Lease{UID: "lease", Version: "9", Record: core.Record{
			Self:  core.Self{Node: "x", NodeUID: "node", BootID: "earlier", AgentPod: "agent"},
			State: core.Armed, Revision: 4, Renewed: 4, Timing: timing, Jury: core.Jury{{Node: "j", ID: "j"}},
		}},
		jurors: map[core.NodeName]core.Lease{"j": {Record: core.Record{Renewed: 1, Reports: []core.Report{{Node: "x"}}}}},
	}
}

func TestSignsOfLife(t *testing.T) {
	juror := func(reason core.Reason, trouble core.Trouble) func(*sighting) {
		return func(s *sighting) {
			s.jurors["j"] = core.Lease{Record: core.Record{Renewed: 2, Trouble: trouble, Reports: []core.Report{{Node: "x", Reason: reason}}}}
		}
	}
	for name, c := range map[string]struct {
		change func(*sighting)
		alive  bool
	}{
		"only a report from before":        {func(*sighting) {}, false},
		"the controller writes":            {func(s *sighting) { s.lease.Revision++ }, false},
		"a juror reports it silent":        {juror(core.ReasonIsolated, 0), false},
		"a juror hears nobody":             {juror("", core.TroubleGossip), false},
		"a juror hears it":                 {juror("", 0), true},
		"a juror hears that it has no API": {juror(core.ReasonLeaseLost, 0), true},
		"so does one with gossip trouble":  {juror(core.ReasonLeaseLost, core.TroubleGossip), true},
		"its agent writes":                 {func(s *sighting) { s.lease.Renewed++ }, true},
		"its Lease is made anew":           {func(s *sighting) { s.lease.UID = "other" }, true},
		"its kubelet renews":               {func(s *sighting) { s.kubelet = "8" }, true},
		"it boots":                         {func(s *sighting) { s.bootID = "next" }, true},
	} {
		s := silent()
		c.change(&s)
		if err := errors.Join(s.signOfLife(silent()), s.heard(silent())); errors.Is(err, ErrAlive) != c.alive {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestVigilOutlastsTheSlowestJurorsRenewal(t *testing.T) {
	s := silent()
	s.jurors["j"] = core.Lease{Record: core.Record{Timing: core.Timing{Renewal: time.Minute}}}
	if got := s.vigil(); got != time.Minute+timing.Suspect {
		t.Errorf("the vigil is %s", got)
	}
}

func TestWarningNamesWhatIsUnproven(t *testing.T) {
	vote := func(id core.JurorID, revision core.Revision) func(*sighting) {
		return func(s *sighting) {
			s.jurors["j"] = core.Lease{Record: core.Record{Juror: id, Reports: []core.Report{{Node: "x", Vote: core.Stamp{Lease: "lease", Revision: revision}}}}}
		}
	}
	for _, c := range []struct {
		change func(*sighting)
		want   string
	}{
		{func(s *sighting) { s.bootID = "next" }, "has booted"},
		{func(s *sighting) { s.lease.State = core.Disarmed }, "is disarmed"},
		{func(s *sighting) { s.lease.Incomplete = true }, "could not stop"},
		{func(s *sighting) { s.lease.Unfenceable = []core.UnfenceablePod{{UID: "db"}} }, "cannot fence 1 pod"},
		{vote("j", 3), "0 of the 1 votes"},
		{vote("successor", 4), "0 of the 1 votes"},
		{vote("j", 4), "agent is removed"},
	} {
		s := silent()
		s.lease.BootID = s.bootID
		c.change(&s)
		if got := s.warning(); !strings.Contains(got, c.want) || !strings.Contains(got, "may run twice") {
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
	lease, err := codec.DecodeLease(codec.EncodeLease(s.revocation(), noon))
	if err != nil || lease.UID != "lease" || lease.Version != "9" || lease.Revision != 5 || lease.Renewed != 4 {
		t.Fatalf("%+v, %v", lease, err)
	}
	for boot, listed := range map[core.BootID]bool{"boot": true, "next": false} {
		now := core.Instant(time.Hour)
		controller := core.NewController(now)
		controller.SetLease(now, lease)
		plan := controller.Cases(now.Add(timing.Term))[0].Decide(core.Facts{
			Node: core.NodeFacts{UID: "node", BootID: boot}, Lease: &lease,
			Pods: []core.BoundPod{{Pod: core.Pod{UID: "db", Mode: core.ModeFence, Owned: true}}},
		})
		if len(plan.Delete) > 0 || (plan.Write != nil) != listed {
			t.Errorf("in the boot %q the controller plans %+v", boot, plan)
		}
	}
	if s.lease.Reason = core.ReasonDryRun; s.fit() == nil || s.vigil() != 11500*time.Millisecond {
		t.Errorf("a dry run is refused with %v; the vigil is %s", s.fit(), s.vigil())
	}
}

func TestRevocationVouchesForQueuedWritesToo(t *testing.T) {
	s := silent()
	s.lease.Spared, s.lease.Unfenceable = []core.PodUID{"db"}, []core.UnfenceablePod{{UID: "db", Reason: core.ReasonNoShutdown}}
	s.lease.Stuck = []core.StuckVolume{{Volume: "pv-1"}}
	lease := s.revocation()
	if fate := core.Forecast(core.Pod{UID: "db", Mode: core.ModeFence, Owned: true, HasVolume: true}, lease.Record); !fate.Released || len(lease.Stuck) > 0 {
		t.Errorf("the pod's fate is %+v, and %v are still stuck", fate, lease.Stuck)
	}
}
