package protocol

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

var (
	timing    = Timing{Term: time.Minute, Margin: 10 * time.Second}
	job       = Pod{UID: "job", Linked: true, Workload: "w"}
	unrelated = Pod{UID: "unrelated"}
)

// at is that many seconds after a start which is long after boot.
func at(seconds int) core.Instant {
	return core.Instant(time.Hour).Add(time.Duration(seconds) * time.Second)
}

func renewal(serial uint64, keys ...Key) Record {
	r := Record{Serial: serial, Timing: timing, Confirmed: map[Key]Attempt{}}
	for _, key := range keys {
		r.Confirmed[key] = 0
	}
	return r
}

// confirmedGate lets job run until 60 s.
func confirmedGate() *Gate {
	g := new(Gate)
	g.SetPods(at(0), []Pod{job, unrelated}, nil)
	g.Read(at(0), "lease", renewal(1, "w"), 0)
	g.Read(at(12), "lease", renewal(3, "w"), 0)
	return g
}

func uids(uids ...core.PodUID) []core.PodUID { return uids }

func decides(t *testing.T, g *Gate, seconds int, want core.Restraint) {
	t.Helper()
	if got, _ := g.Decide(at(seconds)); !reflect.DeepEqual(got, want) {
		t.Errorf("at %d s:\n got %+v\nwant %+v", seconds, got, want)
	}
}

var (
	running = core.Restraint{Running: uids("job"), Free: uids("unrelated"), Unknown: true}
	paused  = core.Restraint{Paused: uids("job"), Free: uids("unrelated"), Unknown: true}
)

func TestRule2PermitCountsFromTheSightingTwoRenewalsBack(t *testing.T) {
	g := new(Gate)
	g.SetPods(at(0), []Pod{job, unrelated}, nil)
	g.Read(at(0), "lease", renewal(7, "w"), 0)
	g.Read(at(6), "lease", renewal(8, "w"), 0)
	decides(t, g, 7, paused)
	g.Read(at(50), "lease", renewal(9, "w"), 0)
	decides(t, g, 59, running)
	decides(t, g, 60, paused)
	if _, deadline := g.Decide(at(51)); deadline != at(60) {
		t.Errorf("the guard's deadline is %v after the first read", deadline.Since(at(0)))
	}
}

func TestALeaseThatStandsStillExtendsNothing(t *testing.T) {
	g := confirmedGate()
	for second := 18; second < 200; second += 6 {
		g.Read(at(second), "lease", renewal(3, "w"), 0)
	}
	decides(t, g, 60, paused)
	if len(g.Sightings) > 2 {
		t.Errorf("it keeps %d sightings", len(g.Sightings))
	}
}

func TestAfterAHealOnlyWhatIsConfirmedResumes(t *testing.T) {
	for keys, want := range map[Key]core.Restraint{"w": running, "another": paused} {
		g := confirmedGate()
		g.Read(at(300), "lease", renewal(3, "w"), 0)
		// This write was on its way throughout the cut.
		g.Read(at(306), "lease", renewal(4, "w"), 0)
		decides(t, g, 306, paused)
		g.Read(at(312), "lease", renewal(5, keys), 0)
		decides(t, g, 312, want)
	}
}

func TestRule3WithdrawnWorkloadRunsOutItsPermit(t *testing.T) {
	g := confirmedGate()
	g.Read(at(24), "lease", renewal(5), 0)
	decides(t, g, 59, running)
	decides(t, g, 60, paused)
}

func TestAnotherLeaseOrAnEarlierSerialStartsAgain(t *testing.T) {
	g := confirmedGate()
	g.Read(at(30), "new", renewal(90, "w"), 0)
	decides(t, g, 60, paused)
	g = confirmedGate()
	g.Read(at(30), "lease", renewal(2, "w"), 0)
	g.Read(at(36), "lease", renewal(3, "w"), 0)
	decides(t, g, 60, paused)
	g.Read(at(42), "lease", renewal(4, "w"), 0)
	decides(t, g, 89, running)
}

func TestAShorterTermCutsPermitsShort(t *testing.T) {
	g, r := confirmedGate(), renewal(5, "w")
	r.Term = 10 * time.Second
	g.Read(at(14), "lease", r, 0)
	decides(t, g, 21, running)
	decides(t, g, 22, paused)
}

func TestASlowNodeStopsEarlier(t *testing.T) {
	g := new(Gate)
	g.SetPods(at(0), []Pod{job, unrelated}, nil)
	const lag = 15400 * time.Millisecond
	g.Read(at(0), "lease", renewal(1, "w"), lag)
	g.Read(at(12), "lease", renewal(3, "w"), lag)
	decides(t, g, 53, running)
	decides(t, g, 54, paused)
}

func TestNewPodsRunOnlyOnALivePermit(t *testing.T) {
	g := confirmedGate()
	g.SetPods(at(20), []Pod{job, {UID: "sibling", Linked: true, Workload: "w"}, {UID: "other", Linked: true, Workload: "x"}, {UID: "unnamed", Linked: true}}, nil)
	decides(t, g, 20, core.Restraint{Running: uids("job", "sibling"), Paused: uids("other", "unnamed"), Free: uids("unrelated"), Unknown: true})
	g = confirmedGate()
	g.SetPods(at(70), []Pod{job, {UID: "late", Linked: true, Workload: "w"}, unrelated}, nil)
	decides(t, g, 70, core.Restraint{Paused: uids("job", "late"), Free: uids("unrelated"), Unknown: true})
}

func TestADeletedPodKeepsItsKind(t *testing.T) {
	g, leaving := confirmedGate(), job
	leaving.Leaving = true
	g.SetPods(at(20), []Pod{leaving, unrelated}, nil)
	decides(t, g, 20, running)
	killed := core.Restraint{Killed: uids("job"), Free: uids("unrelated"), Unknown: true}
	decides(t, g, 60, killed)

	g = confirmedGate()
	g.SetPods(at(100), nil, nil)
	none := func() []core.PodUID { return nil }
	g.Forget(at(159), none)
	decides(t, g, 159, killed)
	g.Forget(at(900), func() []core.PodUID { return uids("job", "unrelated") })
	decides(t, g, 900, killed)
	g.Forget(at(900), none)
	decides(t, g, 900, core.Restraint{Unknown: true})
}

func TestUnknownPodsWaitOnlyWhileAnAgentCanHearOfThem(t *testing.T) {
	g := new(Gate)
	decides(t, g, 0, core.Restraint{})
	g.SetPods(at(0), nil, uids("orphan"))
	decides(t, g, 0, core.Restraint{Free: uids("orphan"), Unknown: true})
	g.LeftAt = at(1)
	decides(t, g, 60, core.Restraint{Free: uids("orphan"), Unknown: true})
	decides(t, g, 61, core.Restraint{Free: uids("orphan")})
}

func TestAdoptionCoversOnlyThePodsThatWereThere(t *testing.T) {
	g := new(Gate)
	g.SetPods(at(0), []Pod{job, unrelated}, nil)
	g.Adopt(at(60))
	g.SetPods(at(1), []Pod{job, {UID: "new", Linked: true, Workload: "x"}, unrelated}, nil)
	decides(t, g, 59, core.Restraint{Running: uids("job"), Paused: uids("new"), Free: uids("unrelated"), Unknown: true})
	decides(t, g, 60, core.Restraint{Paused: uids("job", "new"), Free: uids("unrelated"), Unknown: true})
}

func restarted(t *testing.T, g *Gate) *Gate {
	t.Helper()
	data, err := json.Marshal(g)
	next := new(Gate)
	if err != nil || json.Unmarshal(data, next) != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return next
}

func TestARestartNeitherPausesNorExtends(t *testing.T) {
	g := restarted(t, confirmedGate())
	decides(t, g, 59, running)
	decides(t, g, 60, paused)
	g.Read(at(24), "lease", renewal(5, "w"), 0)
	decides(t, g, 71, running)

	decides(t, restarted(t, new(Gate)), 0, core.Restraint{})
	empty := new(Gate)
	empty.SetPods(at(0), nil, nil)
	decides(t, restarted(t, empty), 0, core.Restraint{Unknown: true})
}
