package requests

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
)

type change func(*situation)

// admitted is a request that has just got its slot, on an armed node.
func admitted(changes ...change) situation {
	now := time.Now()
	s := situation{
		request: &Request{}, slot: &disruption.Slot{NodeUID: "node", Since: now}, policy: config.Default().Requests, now: now,
		node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{UID: "node"},
			Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "boot"}},
		},
		lease: &core.Lease{Record: core.Record{State: core.Armed, Self: core.Self{NodeUID: "node", BootID: "boot"}}},
	}
	for _, c := range changes {
		c(&s)
	}
	return s
}

func state(st core.State, reason core.Reason) change {
	return func(s *situation) { s.lease.State, s.lease.Reason = st, reason }
}

func later(d time.Duration) change { return func(s *situation) { s.now = s.now.Add(d) } }

func outcome(s situation) Outcome {
	if o, found := s.obstacle(); found {
		return o
	}
	return s.progress()
}

var (
	revoked  = state(core.Revoked, core.ReasonRequested)
	disarmed = state(core.Disarmed, core.ReasonStopped)
	// reported stores the status as it stands.
	reported   change = func(s *situation) { s.request.Status = nextStatus(s.request, outcome(*s), Outcome{}) }
	givenUp    change = func(s *situation) { s.request.Annotations = map[string]string{timedOutAnnotation: "now"} }
	newBoot    change = func(s *situation) { s.node.Status.NodeInfo.BootID = "next" }
	noLease    change = func(s *situation) { s.lease = nil }
	noSlot     change = func(s *situation) { s.slot = nil }
	mayReboot  change = func(s *situation) { s.policy.AllowReboot = true }
	rebootIn1m change = func(s *situation) { s.request.Spec.RebootAfter = "1m" }
	incomplete change = func(s *situation) { s.lease.Held, s.lease.Incomplete = true, true }
)

func TestSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		want    string
	}{
		"admitted":                      {nil, "Unknown Fencing"},
		"fenced is not enough":          {[]change{state(core.Fenced, core.ReasonRequested)}, "Unknown Fencing"},
		"revoked":                       {[]change{revoked}, "True Revoked"},
		"revoked by votes":              {[]change{state(core.Revoked, core.ReasonIsolated)}, "True Revoked"},
		"revoked in another boot":       {[]change{revoked, newBoot}, "Unknown Fencing"},
		"success outlasts a reboot":     {[]change{revoked, reported, newBoot, later(time.Hour)}, "True Revoked"},
		"success outlasts the Lease":    {[]change{revoked, reported, noLease}, "True Revoked"},
		"a dry run ends a success":      {[]change{revoked, reported, state(core.Disarmed, core.ReasonDryRun)}, "False DryRun"},
		"a rollout":                     {[]change{disarmed, reported, later(disarmedPatience / 2)}, "Unknown Disarmed"},
		"two rollouts":                  {[]change{disarmed, reported, state(core.Armed, ""), reported, later(time.Minute), disarmed}, "Unknown Disarmed"},
		"disarmed":                      {[]change{disarmed, reported, later(time.Minute)}, "False Disarmed"},
		"no agent":                      {[]change{noSlot, noLease, reported, later(time.Minute)}, "False Disarmed"},
		"given up while waiting":        {[]change{noSlot, givenUp}, "False TimedOut"},
		"given up while fencing":        {[]change{givenUp}, "False TimedOut"},
		"given up too late":             {[]change{revoked, givenUp}, "True Revoked"},
		"never revoked":                 {[]change{incomplete, later(10 * time.Minute)}, "False TimedOut"},
		"the timeout allows for reboot": {[]change{mayReboot, rebootIn1m, later(10 * time.Minute)}, "Unknown Fencing"},
		"no node":                       {[]change{func(s *situation) { s.node = nil }}, "False NodeGone"},
		"another node of that name":     {[]change{revoked, reported, func(s *situation) { s.node.UID = "new" }}, "False NodeGone"},
		"a bad duration":                {[]change{func(s *situation) { s.request.Spec.RebootAfter = "soon" }}, "False Invalid"},
	} {
		if got := outcome(admitted(c.changes...)); string(got.Status)+" "+got.Reason != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestFailureIsFinal(t *testing.T) {
	if q := admitted(reported).request; !live(q) || outcomeOf(q, conditionProcessing).Status != metav1.ConditionTrue {
		t.Errorf("a request under way has %+v", q.Status)
	}
	if q := admitted(givenUp, reported).request; live(q) || outcomeOf(q, conditionProcessing).Status != metav1.ConditionFalse {
		t.Errorf("a failed request has %+v", q.Status)
	}
}

func TestReboot(t *testing.T) {
	ripe := func(more ...change) []change {
		return append([]change{mayReboot, rebootIn1m, revoked, later(time.Minute)}, more...)
	}
	ordered := func(s *situation) { s.slot.Boot, s.slot.Reboot = "boot", true }
	for name, c := range map[string]struct {
		changes []change
		want    string
	}{
		"not asked for":          {[]change{mayReboot, revoked, later(time.Hour)}, ""},
		"off by default":         {[]change{rebootIn1m, revoked, later(time.Hour)}, reasonNotAllowed},
		"due":                    {ripe(), reasonRebooting},
		"too early":              {ripe(later(-time.Second)), reasonScheduled},
		"not revoked":            {ripe(state(core.Fenced, "")), reasonScheduled},
		"pods not yet deleted":   {ripe(func(s *situation) { s.lease.Released = []core.ReleasedPod{{UID: "pod"}} }), reasonScheduled},
		"the fence is stuck":     {ripe(state(core.Armed, ""), incomplete), reasonRebooting},
		"given up":               {ripe(givenUp), reasonTimedOut},
		"the kubelet is back":    {ripe(ordered, newBoot), reasonRebooted},
		"only the agent is back": {ripe(ordered, func(s *situation) { s.lease.BootID = "next" }), reasonRebooted},
		"once, though the ledger is lost": {ripe(func(s *situation) {
			s.request.Status = nextStatus(s.request, s.progress(), Outcome{Status: metav1.ConditionTrue})
		}), reasonRebooted},
	} {
		if got, due := admitted(c.changes...).reboot(); got.Reason != c.want || due != (c.want == reasonRebooting) {
			t.Errorf("%s: got %+v, due %t, want %s", name, got, due, c.want)
		}
	}
}
