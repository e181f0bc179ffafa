package core_test

import (
	"cmp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	term    = 5 * time.Second
	margin  = time.Second
	beat    = 500 * time.Millisecond
	suspect = 1500 * time.Millisecond
	renewal = 10 * time.Second
	grace   = 10 * time.Second
	// wait is the silence that a vote or a release takes.
	wait = term + margin
	tick = 100 * time.Millisecond

	boot = core.Instant(time.Hour)
)

var timing = core.Timing{Term: term, Margin: margin, Heartbeat: beat, Suspect: suspect, Renewal: renewal, Grace: grace}

// api is how the API treats the node's requests.
type api int

const (
	apiUp api = iota
	apiDown
	apiRefuses
	apiReadOnly
	// apiLosesAcks commits writes, and reports that they failed.
	apiLosesAcks
	// apiSlow commits a write, and leaves the answer to [node.acknowledge].
	apiSlow
)

// peer is another agent, as the node sees it. The zero value is healthy.
type peer struct {
	deaf, withholds bool
	trouble         core.Trouble
	// stuckAt is when its own writes and its kubelet's stopped, unnoticed by it.
	stuckAt core.Instant
}

// node is one real Agent, named "me", in a world that answers at once. A test
// breaks the world by setting fields.
type node struct {
	*core.Agent
	t     *testing.T
	start core.Start
	now   core.Instant

	api         api
	peers       map[core.NodeName]*peer
	kubeletDead bool
	diskHung    bool
	unkillable  bool
	install     core.Install
	// present lists the pods that have a cgroup.
	present []core.PodUID
	// survey and sealed are what the fence says of their volumes.
	survey *core.Survey
	sealed []core.PodUID

	// lease is the node's Lease in the API, and others holds Leases that stand still.
	lease  core.Lease
	others map[core.NodeName]core.Lease
	disk   *core.Stored
	saving *core.Stored

	out    core.Output
	sent   core.Heartbeat
	writes []core.Record
	events []core.Event
}

// newNode starts an agent among the peers j1 to j4, so it needs two grants, and
// releasing it takes three votes.
func newNode(t *testing.T, pods ...core.Pod) *node {
	n := &node{t: t, now: boot, others: map[core.NodeName]core.Lease{}, start: core.Start{
		Self:     core.Self{Node: "me", NodeUID: "node", BootID: "boot", AgentPod: "agent"},
		Settings: core.Settings{Timing: timing},
	}}
	n.restart()
	n.meet("j1", "j2", "j3", "j4")
	n.SetPods(n.now, pods)
	return n
}

// armed returns a node that has been healthy for some time, and has just been granted.
func armed(t *testing.T, pods ...core.Pod) *node {
	t.Helper()
	n := newNode(t, pods...)
	n.run(30*time.Second + tick)
	n.want(core.Armed, "")
	return n
}

// meet makes the named agents the node's only peers.
func (n *node) meet(names ...core.NodeName) {
	var members []core.Member
	n.peers = map[core.NodeName]*peer{}
	for _, name := range names {
		n.peers[name], members = &peer{}, append(members, core.Member{Node: name})
	}
	n.SetMembers(members)
}

// restart replaces the agent by one that has only the disk and the guard's word.
func (n *node) restart() {
	n.start.Epoch++
	n.start.Juror = core.JurorID("store" + strconv.FormatUint(n.start.Epoch, 10))
	n.start.Stored, n.start.Guard, n.saving = n.disk, n.out.Guard, nil
	n.start.Handover = n.out.Handover
	n.Agent = core.NewAgent(n.now, n.start)
	n.SetFault(n.now, core.ReasonFenceUnavailable, "")
	n.SetSuspension(core.Suspension{})
}

// succeed is restart, with an agent that knows its peers and has listed its pods.
func (n *node) succeed() {
	n.restart()
	n.meet("j1", "j2", "j3", "j4")
	n.SetPods(n.now, nil)
}

// deletePod has the API list the agent's own pod as terminating.
func (n *node) deletePod() { n.SetOwnPods(core.OwnPods{Listed: true, Terminating: true}) }

func (n *node) request(r core.Request) { n.SetDemands(n.now, core.Demands{Request: r}) }

func (n *node) restrain(r core.Restraint) { n.SetDemands(n.now, core.Demands{Restraint: r}) }

// exits reports whether the agent ends, once it has had the answers that are due now.
func (n *node) exits() bool {
	for n.step() {
	}
	return n.out.Exit
}

// set gives the named peers a condition, or all of them if none is named.
func (n *node) set(condition peer, names ...core.NodeName) {
	for name, p := range n.peers {
		if len(names) == 0 || slices.Contains(names, name) {
			*p = condition
		}
	}
}

func (n *node) isolate() {
	n.api = apiDown
	n.set(peer{deaf: true})
}

func (n *node) heal() {
	n.api = apiUp
	n.set(peer{})
}

func (n *node) run(d time.Duration) {
	for end := n.now.Add(d); n.now < end; {
		n.now = n.now.Add(tick)
		for n.step() {
		}
	}
}

// until runs until the condition holds, and returns how long that took.
func (n *node) until(what string, condition func() bool) time.Duration {
	n.t.Helper()
	start := n.now
	for !condition() {
		if n.run(tick); n.now.Since(start) > 3*time.Minute {
			n.t.Fatalf("never happened: %s; status %+v", what, n.Status(n.now))
		}
	}
	return n.now.Since(start)
}

// step carries out one Output, and reports whether the agent has had news.
func (n *node) step() (news bool) {
	out := n.Step(n.now)
	n.out, n.events = out, append(n.events, out.Events...)
	n.SetProgress(n.now, core.Progress{Serial: out.Order.Serial, Verified: !n.unkillable, Present: n.present, Survey: n.survey, Sealed: n.sealed})
	for _, h := range out.Heartbeats {
		n.sent = h.Heartbeat
		if p := n.peers[h.To]; p != nil && !p.deaf {
			n.Reply(n.now, n.reply(h.To, h.Heartbeat))
		}
	}
	if out.Write != nil {
		n.write(*out.Write)
	}
	for _, name := range out.Reads {
		n.read(name)
	}
	if out.ReadKubelet {
		version := strconv.Itoa(int(n.now / core.Instant(10*time.Second)))
		if n.kubeletDead {
			version = "last"
		}
		n.ReadKubelet(n.now, n.readOutcome(), version)
	}
	if out.ReadInstall {
		n.ReadInstall(n.install)
	}
	if out.ReadMachine {
		n.ReadMachine(false)
	}
	if n.saving = cmp.Or(out.Save, n.saving); n.saving != nil && !n.diskHung {
		n.disk, n.saving, news = new(*n.saving), nil, true
		n.Saved(n.now, "")
	}
	return news || out.Heartbeats != nil || out.Write != nil || out.Reads != nil || out.ReadKubelet || out.ReadInstall || out.ReadMachine
}

func (n *node) reply(from core.NodeName, h core.Heartbeat) core.Reply {
	p := n.peers[from]
	age := max(n.now.Since(cmp.Or(p.stuckAt, n.now)), 1)
	return core.Reply{
		Node: from, Juror: core.JurorID(from), Echo: h.Echo, Granted: !p.withholds && h.Fence == "",
		Willing: !p.withholds && h.Booting, Trouble: p.trouble, CommitAge: age, KubeletAge: age,
	}
}

func (n *node) write(l core.Lease) {
	n.writes = append(n.writes, l.Record)
	switch {
	case n.api == apiDown || n.api == apiReadOnly:
		n.Wrote(n.now, core.Failed, "", "")
	case n.api == apiRefuses:
		n.Wrote(n.now, core.Refused, "", "")
	case l.Version != n.lease.Version:
		n.Wrote(n.now, core.Conflict, "", "")
	default:
		n.commit(l)
		switch n.api {
		case apiLosesAcks:
			n.Wrote(n.now, core.Failed, "", "")
		case apiUp:
			n.acknowledge()
		}
	}
}

func (n *node) commit(l core.Lease) {
	l.UID = cmp.Or(l.UID, core.LeaseUID("lease"+strconv.Itoa(len(n.writes))))
	l.Version = strconv.Itoa(len(n.writes)) + "." + strconv.Itoa(int(l.Revision))
	n.lease = l
}

func (n *node) acknowledge() { n.Wrote(n.now, core.OK, n.lease.UID, n.lease.Version) }

// revoke writes the Lease as a controller does.
func (n *node) revoke(pods ...core.ReleasedPod) {
	l := n.lease
	l.State, l.Released = core.Revoked, pods
	l.Revision++
	n.commit(l)
}

func (n *node) readOutcome() core.Outcome {
	switch n.api {
	case apiDown:
		return core.Failed
	case apiRefuses:
		return core.Refused
	default:
		return core.OK
	}
}

func (n *node) read(name core.NodeName) {
	outcome, lease := n.readOutcome(), n.others[name]
	if p := n.peers[name]; p != nil {
		revision := core.Revision(cmp.Or(p.stuckAt, n.now) / core.Instant(time.Second))
		lease = core.Lease{UID: core.LeaseUID(name), Version: "1", Record: core.Record{
			State: core.Armed, Timing: timing, Revision: revision, Renewed: revision, Juror: core.JurorID(name), Trouble: p.trouble,
		}}
	} else if name == n.start.Self.Node {
		lease = n.lease
	}
	if outcome == core.OK && lease.Version == "" {
		outcome = core.Missing
	}
	n.Read(n.now, name, outcome, lease)
}

func (n *node) fenced() bool { return n.out.Guard.Fenced }

func (n *node) permit() time.Duration { return n.Status(n.now).PermitLeft }

func (n *node) told(kind core.EventKind) bool {
	return slices.ContainsFunc(n.events, func(e core.Event) bool { return e.Kind == kind })
}

func (n *node) want(state core.State, reason core.Reason) {
	n.t.Helper()
	if s := n.Status(n.now); s.State != state || s.Reason != reason {
		n.t.Fatalf("the node is %s (%s), want %s (%s)", s.State, s.Reason, state, reason)
	}
}

// survives runs, and fails if the node has ever fenced.
func (n *node) survives(d time.Duration) {
	n.t.Helper()
	if n.run(d); n.told(core.EventFenced) {
		n.t.Fatalf("the node fenced: %+v", n.events)
	}
}

func action(order core.Order, uid core.PodUID) core.Action {
	if a, listed := order.Pods[uid]; listed {
		return a
	}
	return order.Others
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func equalAll[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between(t *testing.T, what string, got, least, most time.Duration) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}
