package transport

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// A userland client may call any server at any time, and shares its network namespace with
// others. So it is stopped, which keeps it from calling, and then its own connections are sealed.

// family returns the processes with their helpers, such as the ssh under sshfs.
// Init may hold a client's descriptors for it, and is never stopped.
func family(pids ...int) (clients []proc.Process) {
	for _, pid := range pids {
		if p, found := proc.Find(pid); found && pid != 1 {
			clients = append(clients, p)
		}
	}
	clients = union(nil, proc.WithDescendants(clients))
	if slices.ContainsFunc(clients, func(p proc.Process) bool { return p.PID == os.Getpid() }) {
		return nil
	}
	return clients
}

func anyAlive(clients []proc.Process) bool {
	return slices.ContainsFunc(clients, func(p proc.Process) bool {
		_, alive := p.Live()
		return alive
	})
}

// sockets holds one listing of each namespace's connections.
type sockets struct {
	nets   network.Nets
	listed map[network.Net][]network.Connection
}

func newSockets(nets network.Nets) *sockets {
	return &sockets{nets, map[network.Net][]network.Connection{}}
}

// of returns the connections that the clients have opened, and the closed ones
// beside them that still have data to send.
func (s *sockets) of(clients []proc.Process) (own, closed []network.Connection, err error) {
	for _, client := range clients {
		thread, alive := client.Live()
		net, gone := network.NetOf(thread)
		if !alive || gone != nil {
			continue
		}
		if _, listed := s.listed[net]; !listed {
			if s.listed[net], err = s.nets.Connections(net, func(c network.Connection) bool { return c.Inode != 0 || c.Unsent }); err != nil {
				delete(s.listed, net)
				return nil, nil, err
			}
		}
		held := proc.Sockets(thread)
		for _, c := range s.listed[net] {
			switch {
			case c.Inbound:
			case slices.Contains(held, c.Inode):
				own = append(own, c)
			case c.Inode == 0 && !c.Established:
				closed = append(closed, c)
			}
		}
	}
	return own, closed, nil
}

// watchClients notes which ports the clients call. They must once have been seen to call
// another machine, or else they may write through something on this node that is not sealed.
func (t *Tracer) watchClients(found *Transport) error {
	own, _, err := t.sockets.of(found.Clients)
	isRemote := func(c network.Connection) bool { return !t.nets.Local(c.Remote.Addr()) }
	switch {
	case err != nil:
		return err
	case len(found.Clients) == 0 || len(found.Ports) > 0:
	case len(own) == 0:
		return fmt.Errorf("a connection of its client, process %d, %w", found.Clients[0].PID, ErrUnseen)
	case !slices.ContainsFunc(own, isRemote):
		return errLocalServer(own[0].Remote.Addr())
	}
	for _, c := range own {
		found.Ports = union(found.Ports, []uint16{c.Remote.Port()})
		if c.Cgroup != 0 {
			found.Cgroups = union(found.Cgroups, []uint64{c.Cgroup})
		}
	}
	return nil
}

// Stop stops the transports' clients, and adds their connections to their lanes. After an
// error for a transport, its lanes may be incomplete, and Stop should be called again.
func Stop(nets network.Nets, transports []*Transport) []error {
	errs := make([]error, len(transports))
	for i, t := range transports {
		for _, client := range t.Clients {
			errs[i] = errors.Join(errs[i], client.Stop())
		}
	}
	// A call that is under way may still open a connection, but nothing is left to write to it.
	listing := newSockets(nets)
	for i, t := range transports {
		own, closed, err := listing.of(t.Clients)
		errs[i] = errors.Join(errs[i], err)
		for _, c := range own {
			t.Ports = union(t.Ports, []uint16{c.Remote.Port()})
		}
		// Nothing says whose a closed socket was, so every one that calls the same port counts.
		for _, c := range slices.Concat(own, closed) {
			if slices.Contains(t.Ports, c.Remote.Port()) {
				t.Lanes = union(t.Lanes, []network.Lane{{Net: c.Net, To: c.Remote.Addr(), Port: c.Remote.Port(), From: c.Local.Port()}})
			}
		}
	}
	return errs
}

// Continue undoes Stop.
func (t Transport) Continue() error { return t.signal(unix.SIGCONT) }

func (t Transport) signal(signal unix.Signal) error {
	var errs []error
	for _, client := range t.Clients {
		if err := client.Signal(signal); err != nil {
			errs = append(errs, fmt.Errorf("signal its client, process %d: %w", client.PID, err))
		}
	}
	return errors.Join(errs...)
}

// awaitDoom waits until no thread of the killed clients can run again.
func (t Transport) awaitDoom(end time.Time) error {
	for _, client := range t.Clients {
		for _, thread := range client.Threads() {
			for !proc.Doomed(thread) {
				if time.Now().After(end) {
					return errors.New("its client goes on: " + proc.Describe(thread))
				}
				time.Sleep(time.Millisecond)
			}
		}
	}
	return nil
}
