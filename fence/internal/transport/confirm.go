package transport

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/picket-dev/picket/fence/internal/network"
)

// Confirm checks a traced transport against the node's sockets, and adds what only they
// and the processes show. known is what it returned for the same volume before, if anything.
// That is kept, because a way that is out of use may still have writes queued.
func (t *Tracer) Confirm(found, known Transport) (Transport, error) {
	if !found.Sealable() {
		return found.With(known), nil
	}
	if !known.Sealable() {
		if err := t.canSeal(); err != nil {
			return found, fmt.Errorf("the kernel refuses a seal: %w", err)
		}
	}
	for _, q := range found.Queues {
		more, err := t.confirm(q, found, known)
		if err != nil {
			return found, err
		}
		found = found.With(more)
	}
	if err := t.locate(&found, known); err != nil {
		return found, err
	}
	// The fresh queues come first, as their order matters.
	found = found.With(known)
	return found, t.watchClients(&found)
}

// errReplaced is no [ErrUnseen]: what was known of the client is of no use any more.
var errReplaced = errors.New("its client has ended, and picket cannot tell which process has taken over")

// confirm returns what one queue adds to the transport.
func (t *Tracer) confirm(q Queue, found, known Transport) (more Transport, err error) {
	seen, serving := slices.Contains(known.Queues, q), anyAlive(known.Clients)
	ended := len(known.Clients) > 0 && !serving
	switch {
	case q.Kind == FUSE && (!seen || !serving):
		if more, err = t.confirmFUSE(q, found.image); err != nil && ended && t.anyUnknownFUSEClient() {
			err = errReplaced
		}
	case q.Kind == NBD && q.Group == kernelNBD && ended:
		err = errReplaced
	case q.Kind == NBD && q.Group == kernelNBD && !seen:
		more.Lanes, err = t.kernelNBDLanes()
	case q.Kind == SMB && !seen:
		more.Lanes, err = t.smbLanes(q)
	case q.Kind == NFS, q.Kind == CephFS:
		err = canForce()
	}
	return more, err
}

// locate gives each new lane the network namespaces in which it has a connection. A
// connection that is nowhere may have been led to another address, as some network
// plugins do for Services, and a seal would then miss it.
func (t *Tracer) locate(found *Transport, known Transport) error {
	if len(found.Lanes) == 0 {
		return nil
	}
	nets := []network.Net{network.Host}
	for _, lane := range known.Lanes {
		nets = union(nets, []network.Net{lane.Net})
	}
	isNew := func(lane network.Lane) bool { return !slices.Contains(known.Lanes, lane) }
	if slices.ContainsFunc(found.Lanes, isNew) {
		connected := len(known.Lanes) > 0
		used, err := t.nets.Carried(inEach(found.Lanes, t.everyNet()))
		if err != nil {
			return err
		}
		for _, c := range used {
			if c.Established {
				nets, connected = union(nets, []network.Net{c.Net}), true
			}
		}
		if !connected {
			return fmt.Errorf("its %s connection %w", found.Queues[len(found.Queues)-1].Kind, ErrUnseen)
		}
		for _, lane := range found.Lanes {
			if lane.To.IsValid() && !found.managed && t.nets.Local(lane.To) {
				return errLocalServer(lane.To)
			}
		}
	}
	found.Lanes = inEach(found.Lanes, nets)
	return nil
}

func (t *Tracer) everyNet() []network.Net { return append(t.nets.Pods(), network.Host) }

func inEach(lanes []network.Lane, nets []network.Net) (all []network.Lane) {
	for _, lane := range lanes {
		for _, lane.Net = range nets {
			all = append(all, lane)
		}
	}
	return all
}

// kernelConnections lists the connections that the kernel has opened for itself, in any
// namespace, to a port that does not tell what they are for.
func (t *Tracer) kernelConnections() ([]network.Connection, error) {
	all, err := t.nets.Carried(inEach([]network.Lane{{Port: 1, LastPort: math.MaxUint16}}, t.everyNet()))
	return slices.DeleteFunc(all, func(c network.Connection) bool {
		// These are the port mapper, SMB, NFS, iSCSI, NVMe, and Ceph's monitors.
		port := c.Remote.Port()
		wellKnown := slices.Contains([]uint16{111, 139, 445, 2049, 20049, 3260, 4420, 8009, 3300, 6789}, port)
		ceph := CephDaemons.Port <= port && port <= CephDaemons.LastPort
		return !c.Established || c.Inbound || c.Inode == 0 || wellKnown || ceph
	}), err
}

func errLocalServer(addr netip.Addr) error {
	return fmt.Errorf("its server %s is on this node, and may pass writes on from a queue of its own", addr)
}

// laneTo reads an address and a port as sysfs and mount options give them.
func laneTo(address, port string) (network.Lane, error) {
	addr, badAddr := netip.ParseAddr(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	return network.Lane{To: addr.Unmap().WithZone(""), Port: uint16(number)}, errors.Join(badAddr, badPort)
}
