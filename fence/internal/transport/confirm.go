package transport

import (
	"errors"
	"fmt"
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
		var more Transport
		var err error
		switch seen := slices.Contains(known.Queues, q); {
		case q.Kind == FUSE && !(seen && anyAlive(known.Clients)):
			more, err = t.confirmFUSE(q, found.image)
		case q.Kind == NBD && q.Group == kernelNBD && !seen:
			more.Lanes, err = t.kernelNBDLanes()
		case q.Kind == NFS, q.Kind == CephFS:
			err = canForce()
		}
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
		for _, net := range append(t.nets.Pods(), network.Host) {
			used, err := t.nets.Connections(net, found.usedBy)
			if err != nil {
				return err
			}
			if len(used) > 0 {
				nets, connected = union(nets, []network.Net{net}), true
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
	var lanes []network.Lane
	for _, lane := range found.Lanes {
		for _, lane.Net = range nets {
			lanes = append(lanes, lane)
		}
	}
	found.Lanes = lanes
	return nil
}

// usedBy reports whether a connection, in whichever namespace, shows the transport at work.
func (t *Transport) usedBy(c network.Connection) bool {
	return c.Established && slices.ContainsFunc(t.Lanes, func(lane network.Lane) bool {
		lane.Net = c.Net
		return lane.Carries(c) || lane.Port == cephDaemons.Port && isCephMonitor(c)
	})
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
