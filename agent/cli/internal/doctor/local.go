package doctor

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/picket-dev/picket/agent/cli/internal/suggest"
	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/api/gossipkey"
	"github.com/picket-dev/picket/agent/internal/api/standing"
	"github.com/picket-dev/picket/agent/internal/config"
	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
	"github.com/picket-dev/picket/fence"
)

const (
	dialTimeout = 2 * time.Second
	asRoot      = "Run it again as root."
	// The agent keeps these in its state folder.
	lastConfigFile = "config.yaml"
	contactsFile   = "contacts.json"
	runDir         = "/run/picket"
)

// Machine says where to find this machine's agent and its files.
type Machine struct {
	HostRoot, StateDir string
	// ConfigFile may be empty, for the last config that the agent accepted.
	ConfigFile string
	// Port is the agent's, or zero for the one in the config.
	Port uint16
}

// local is what is known of the machine.
type local struct {
	config      config.Config
	node        standing.Node
	agentErr    error
	contacts    codec.Contacts
	contactsErr error
}

// Local examines this machine, with or without an agent, and asks no API. It touches no
// pod. It makes and removes one empty cgroup, and connects to the agent's peers and apiservers.
func Local(ctx context.Context, m Machine) Report {
	var l local
	settings := l.load(m)
	if m.Port == 0 {
		m.Port = l.config.MetricsPort
	}
	asking, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var report standing.Report
	if report, l.agentErr = standing.Local(asking, m.Port); l.agentErr == nil {
		l.node = report.Nodes[0]
	}
	l.contacts, l.contactsErr = codec.LoadContacts(filepath.Join(m.StateDir, contactsFile))

	var api []Finding
	var dials sync.WaitGroup
	dials.Go(func() { api = l.api(ctx) })
	ports := l.ports(ctx)
	dials.Wait()
	runtime, cgroups := l.fence(ctx, m.HostRoot)
	return newReport(l.agent(), l.own(&settings).or("The config is accepted, with the profile %s.", l.config.Profile), ports, l.keys(), api, runtime, cgroups)
}

func (l *local) load(m Machine) findings {
	f := findings{check: Config}
	path := m.ConfigFile
	if path == "" {
		path = filepath.Join(m.StateDir, lastConfigFile)
	}
	var err error
	if l.config, err = config.Load(path); err != nil {
		l.config = config.Default()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && m.ConfigFile == "":
		f.add(Warning, "Name a file with --config.", "No agent has kept a config here, so the checks go by the defaults.")
	case errors.Is(err, fs.ErrPermission):
		f.add(Unknown, asRoot, "Cannot read the config: %v", err)
	case err != nil:
		f.add(Failed, "Put it right, and try it with: picket config check "+table.Word(path), "%v", err)
	}
	return f
}

// own adds the agent's reason for not being protected, if the check answers for it.
func (l local) own(f *findings) *findings {
	if l.agentErr != nil || l.node.Protected || checkFor(l.node) != f.check {
		return f
	}
	result, fix := agentFix(l.node, suggest.Target{}, "picket explain --local")
	switch {
	case l.node.Reason == core.ReasonDryRun:
		result, fix = Warning, "To arm, take dryRun out of the config."
	case f.check == Config:
		fix = configFix
	case f.check == Keys:
		fix = "Give the agent a key, in the Secret or in --gossip-key-file."
	case l.node.Reason == core.ReasonGossipUnavailable:
		fix = freePort(l.config.GossipPort)
	case f.check == Ports:
		fix = openPort(l.config.GossipPort)
	case l.node.Reason == core.ReasonFenceUnavailable:
		fix = fenceFix(l.node.Detail)
	}
	f.add(result, fix, "The agent is %s (%s): %s", l.node.State, l.node.Reason, l.node.Detail)
	return f
}

func (l local) agent() []Finding {
	f := findings{check: Agents}
	if l.agentErr != nil {
		f.add(Failed, "Start the agent: see its pod, or systemctl status picket-agent. If its metricsPort is another, use --port.", "%v", l.agentErr)
	}
	return l.own(&f).or("The agent of %s is %s, and its backstop is %q.", l.node.Name, l.node.State, l.node.Backstop)
}

// stored reports whether the agent's contacts could be read, and says so if not.
func (l local) stored(f *findings) bool {
	switch {
	case errors.Is(l.contactsErr, fs.ErrPermission):
		f.add(Unknown, asRoot, "%v", l.contactsErr)
	case l.contactsErr != nil:
		f.add(Unknown, "Start the agent, which writes the file anew.", "%v", l.contactsErr)
	}
	return l.contactsErr == nil
}

func (l local) keys() []Finding {
	f := findings{check: Keys}
	if l.own(&f); l.stored(&f) && len(l.contacts.Keys) == 0 && len(f.list) == 0 {
		f.add(Unknown, "Let the agent reach the API once, or give it --gossip-key-file.", "No agent has stored a gossip key here.")
	}
	return f.or("It encrypts with the key %s, and could restart with no API.", gossipkey.ID(l.contacts.Keys))
}

// fence runs the check that the agent runs before it arms. That stops at its first fault.
func (l local) fence(ctx context.Context, hostRoot string) (runtime, cgroups []Finding) {
	r, c := l.own(&findings{check: Runtime}), l.own(&findings{check: Cgroups})
	if os.Geteuid() != 0 {
		r.add(Unknown, asRoot, "Only root can ask containerd.")
		c.add(Unknown, asRoot, "Only root can try a cgroup.")
		return r.list, c.list
	}
	// A Fence that is given no order holds nothing, and lifts nothing.
	trial, err := fence.New(fence.Config{HostRoot: hostRoot, RunDir: runDir, RuntimeSocket: l.config.RuntimeSocket})
	if err == nil {
		err = errors.Join(trial.Check(ctx), trial.Close())
	}
	switch {
	case err == nil:
	case fenceCheck(err.Error()) == Runtime:
		r.add(Failed, fenceFix(err.Error()), "%v", err)
	default:
		c.add(Failed, fenceFix(err.Error()), "%v", err)
		r.add(Unknown, "Put the cgroups right first.", "containerd was not tried.")
	}
	return r.or("containerd answers, and runs this node's pods."), c.or("A scratch cgroup beside the pods was frozen and limited.")
}

func (l local) ports(ctx context.Context) []Finding {
	f := findings{check: Ports}
	l.own(&f)
	fix := openPort(l.config.GossipPort) + " Or bring those nodes back."
	if h := l.node.Hearing; h != nil && len(h.Unheard) > 0 {
		f.add(Failed, fix, "No heartbeat comes from %s, by UDP.", table.List(h.Unheard, core.MaxJury))
	}
	if !l.stored(&f) {
		return f.list
	}
	peers := map[string]string{}
	for name, address := range l.contacts.Peers {
		peers[string(name)] = address.String()
	}
	if down := unreachable(ctx, peers); len(down) > 0 {
		f.add(Failed, fix, "Cannot connect to %s, by TCP.", table.List(down, core.MaxJury))
	}
	if len(peers) == 0 && len(f.list) == 0 {
		f.add(Unknown, "Start agents here and on two more nodes.", "No peer is known to try.")
	}
	return f.or("It reaches its %s.", table.Count(len(peers), "peer"))
}

func (l local) api(ctx context.Context) []Finding {
	f := findings{check: API}
	if !l.stored(&f) {
		return f.list
	}
	servers := map[string]string{}
	for _, address := range l.contacts.APIServers {
		servers[address] = address
	}
	const fix = "Open the way from this node to each apiserver's own address."
	switch down := unreachable(ctx, servers); {
	case len(servers) == 0:
		f.add(Unknown, "Let the agent reach the API once, or set apiServers.", "No apiserver is known to try.")
	case len(down) == len(servers):
		f.add(Failed, fix, "Cannot connect to any apiserver: %s.", table.List(down, 3))
	case len(down) > 0:
		f.add(Warning, fix, "Cannot connect to %s.", table.List(down, 3))
	}
	return f.or("It reaches %s.", table.List(slices.Sorted(maps.Keys(servers)), 3))
}

// unreachable returns the names whose addresses take no TCP connection.
func unreachable(ctx context.Context, addresses map[string]string) (names []string) {
	var mu sync.Mutex
	var dials sync.WaitGroup
	for name, address := range addresses {
		dials.Go(func() {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
			if err == nil {
				_ = conn.Close() // Nothing was sent.
				return
			}
			mu.Lock()
			defer mu.Unlock()
			names = append(names, name)
		})
	}
	dials.Wait()
	slices.Sort(names)
	return names
}
