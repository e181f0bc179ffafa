package fence

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
)

// vanish takes the server off the network without a word to its clients.
func (s *site) vanish() {
	link, err := s.server.inside.LinkByName("eth0")
	must(s.n, err)
	must(s.n, s.server.inside.LinkSetDown(link))
}

func (n *node) clientFiles() []string {
	files, err := filepath.Glob(n.cfg.RunDir + "/*clients*")
	must(n, err)
	return files
}

func TestDisconnectResetsOutsideClients(t *testing.T) {
	// The larger number is more than the filter compares one by one.
	for _, times := range []int{1, 100} {
		t.Run(fmt.Sprint(4*times), func(t *testing.T) {
			n := newNode(t)
			s := n.site(true)
			var conns []net.Conn
			for range times {
				conns = append(conns, s.outsiders()...)
			}
			healthy, err := net.Listen("tcp", s.middle.v4+"1:0")
			must(t, err)
			t.Cleanup(func() { _ = healthy.Close() })
			bystander := s.middle.dial(healthy.Addr().String())
			s.vanish()

			began := time.Now()
			deleted, err := Disconnect(s.serverAddrs())
			if must(t, err); deleted != len(conns) {
				t.Errorf("deleted %d flows of %d", deleted, len(conns))
			}
			n.assertEnded(conns, unix.ECONNRESET, 2*time.Second)
			t.Logf("%d clients were reset in %v", len(conns), time.Since(began))
			n.assertSilent("a client of another server", bystander)
		})
	}
}

func TestDisconnectProbesAgainInTheBackground(t *testing.T) {
	n := newNode(t)
	s := n.site(true)
	conns := s.outsiders()
	s.vanish()
	heal := s.cut()
	_, err := Disconnect(s.serverAddrs())
	must(t, err)
	for _, conn := range conns {
		n.assertSilent("across the cut", conn)
	}
	// A probe is the first packet that this node sees of its connection, and must make no flow.
	table, err := conntrack.Dial(nil)
	must(t, err)
	defer func() { _ = table.Close() }()
	left, err := table.Dump(nil)
	must(t, err)
	for _, f := range left {
		if f.TupleOrig.Proto.Protocol == unix.IPPROTO_TCP {
			t.Errorf("a flow is left: %v", f.TupleOrig)
		}
	}
	heal()
	n.assertEnded(conns, unix.ECONNRESET, 2*time.Second)
}

func TestDisconnectNamesTheMissingCapability(t *testing.T) {
	n := newNode(t)
	s := n.site(true)
	conns := s.outsiders()
	s.vanish()
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &sets[0])
		sets[0].Effective &^= 1 << unix.CAP_NET_RAW
		if err = errors.Join(err, unix.Capset(&header, &sets[0])); err == nil {
			var deleted int
			deleted, err = Disconnect(s.serverAddrs())
			err = fmt.Errorf("deleted %d: %w", deleted, err)
		}
		sets[0].Effective |= 1 << unix.CAP_NET_RAW
		if unix.Capset(&header, &sets[0]) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	if text := (<-result).Error(); !strings.Contains(text, "CAP_NET_RAW") || !strings.Contains(text, fmt.Sprint("deleted ", len(conns))) {
		t.Error(text)
	}
}

func TestClientsThatAreConnectingOrDeadAreNotProbed(t *testing.T) {
	newNode(t)
	c, server, service := flows(t), netip.MustParseAddr("10.1.0.2"), netip.MustParseAddr("10.96.0.1")
	const synSent, synReceived, established, finWait, timeWait = 1, 2, 3, 4, 7
	add := func(from, backend netip.Addr, state uint8) {
		f := conntrack.NewFlow(unix.IPPROTO_TCP, 0, from, service, uint16(state), 80, 600, 0)
		f.TupleReply.IP.SourceAddress, f.ProtoInfo.TCP = backend, &conntrack.ProtoInfoTCP{State: state}
		must(t, c.Create(f))
	}
	far := netip.MustParseAddr("10.2.0.1")
	for _, state := range []uint8{synSent, synReceived, established, finWait, timeWait} {
		add(far, server, state)
	}
	add(server, far, established)
	deleted, outside, err := network.DeleteFlows([]netip.Addr{server})
	must(t, err)
	if deleted != 6 || len(outside) != 2 || outside[0].Addr.Port()+outside[1].Addr.Port() != established+finWait {
		t.Errorf("deleted %d flows of 6, and would probe %v", deleted, outside)
	}
}

func TestClientsOfAKilledPodAreResetAtOnce(t *testing.T) {
	n := newNode(t)
	s := n.site(false)
	neighbour := n.pod().wire(4).routed()
	local := append(s.connect(neighbour, s.server.addrs(), serverPort), s.connect(neighbour, s.middle.gateways(), servicePort)...)
	outside := append(s.outsiders(), s.connect(s.middle, s.server.addrs(), serverPort)...)
	// With no run folder to write to, the process that kills still serves them.
	n.cfg.RunDir = "/proc/unwritable"
	n.enforce(n.fence(), Order{Serial: 1, Pods: map[PodUID]Action{s.pod.uid: Kill}})
	n.assertEnded(local, unix.ECONNABORTED, 5*time.Second)
	n.assertEnded(outside, unix.ECONNRESET, 2*time.Second)
}

func TestClientsAreResetAtTheHealByAnotherProcess(t *testing.T) {
	n := newNode(t)
	s := n.site(false)
	conns, heal, guard := s.outsiders(), s.cut(), n.fence()
	n.enforce(guard, Order{Serial: 1, Others: Pause})
	n.enforce(guard, Order{Serial: 2, Others: Kill})
	must(t, guard.Close())
	if files := n.clientFiles(); len(files) != 1 {
		t.Fatalf("files: %v", files)
	}
	// One client also has unacknowledged data, whose retransmission makes a new flow here.
	n.send(conns[0])
	agent := n.fence()
	heal()
	n.assertSilent("before any order", conns[1])

	agent.Enforce(Order{Serial: 3})
	n.assertEnded(conns, unix.ECONNRESET, 2*time.Second)
	n.await("the file is gone", func() bool { return len(n.clientFiles()) == 0 })
}

func TestClientsAreKeptWhileFencedAndThenGivenUp(t *testing.T) {
	n := newNode(t)
	s := n.site(false)
	conns, heal, f := s.outsiders(), s.cut(), n.fence()
	must(t, os.MkdirAll(n.cfg.RunDir, 0o700))
	foreign := map[string]string{"damaged": "{", "newer": `{"version":2}`, "mixed": `{"version":1,"clients":[{},{"addr":"10.9.2.2:1","dialled":"[fd09:1::2]:1"}]}`}
	for name, content := range foreign {
		must(t, os.WriteFile(n.cfg.RunDir+"/clients-"+name+".json", []byte(content), 0o600))
	}
	n.enforce(f, Order{Serial: 1, Others: Kill})
	if err := read(conns[0], (quickRounds+2)*network.RoundTime); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("across the cut, a read ended with %v", err)
	}
	// These two will never answer.
	link, err := s.client.inside.LinkByName("eth0")
	must(t, err)
	must(t, s.client.inside.LinkSetDown(link))
	heal()
	n.assertEnded(conns[2:], unix.ECONNRESET, 2*slowTick)
	if files := n.clientFiles(); len(files) != 1+len(foreign) {
		t.Errorf("files of a fenced node: %v", files)
	}
	f.Enforce(Order{Serial: 2})
	n.await("the files are gone", func() bool { return len(n.clientFiles()) == 0 })
}

func TestClientsThatHaveDialledAgainAreSpared(t *testing.T) {
	n := newNode(t)
	s := n.site(false)
	var pending []network.Client
	conns := s.connect(s.middle, s.middle.gateways(), servicePort)
	for _, conn := range conns {
		pending = append(pending, network.Client{Addr: netip.MustParseAddrPort(conn.LocalAddr().String()), Dialled: netip.MustParseAddrPort(conn.RemoteAddr().String())})
	}
	// A kill has recorded earlier connections with the addresses and ports that these have now.
	f := n.fence()
	must(t, f.cutter.clients.add(pending))
	n.await("the file is gone", func() bool { return len(n.clientFiles()) == 0 })
	for _, conn := range conns {
		n.assertSilent("a new connection", conn)
	}
}

func TestClientsOfAPausedPodKeepTheirConnections(t *testing.T) {
	n := newNode(t)
	s, f := n.site(false), n.fence()
	client := s.client.dial(net.JoinHostPort(s.client.v4+"1", fmt.Sprint(servicePort)))
	server := n.accept(s.listeners[0])
	n.enforce(f, Order{Serial: 1, Others: Pause})
	n.send(client)
	n.assertSilent("into a paused pod", server)
	n.enforce(f, Order{Serial: 2})
	must(t, read(server, 20*time.Second))
	n.send(server)
	must(t, read(client, 20*time.Second))
	if files := n.clientFiles(); len(files) > 0 {
		t.Errorf("files: %v", files)
	}
}

func TestClientsOfAPodThatIsKilledAtItsThawAreReset(t *testing.T) {
	n := newNode(t)
	s, f := n.site(false), n.fence()
	conns := s.outsiders()
	n.enforce(f, Order{Serial: 1, Others: Pause})
	must(t, s.server.cmd.Process.Signal(unix.SIGTERM))
	n.enforce(f, Order{Serial: 2})
	n.await("the server is dead", s.server.dead)
	n.assertEnded(conns, unix.ECONNRESET, 2*time.Second)
}

func TestClientsAreBounded(t *testing.T) {
	n := newNode(t)
	f := n.fence()
	f.Enforce(Order{Others: Pause})
	// The sandbox has no route to these addresses.
	list := make([]network.Client, network.MaxClients-1)
	for i := range list {
		list[i] = network.Client{Addr: netip.AddrPortFrom(netip.MustParseAddr("10.2.0.1"), uint16(i+1)), Dialled: netip.AddrPortFrom(netip.MustParseAddr("10.1.0.2"), uint16(i+1))}
	}
	must(t, f.cutter.clients.add(list))
	n.await("the list is saved", func() bool {
		return len(n.clientFiles()) == 1 && !strings.HasPrefix(filepath.Base(n.clientFiles()[0]), ".")
	})
	_ = f.cutter.clients.add(list[:3]) // It gives no error if the wait for the folder runs out.
	n.await("the second list is saved", func() bool { return len(f.cutter.clients.files.load()) == 2 })
	total := 0
	for _, saved := range f.cutter.clients.files.load() {
		total += len(saved)
	}
	if total != network.MaxClients {
		t.Errorf("%d clients are recorded", total)
	}
}
