package transport

import (
	"errors"
	"net/netip"

	"github.com/picket-dev/picket/fence/internal/network"
)

// smb seals the kernel's client towards any address, because it looks the server's name up
// again when it reconnects, follows referrals, and may open further channels.
func smb(o options) (Transport, error) {
	q := Queue{Kind: SMB, Name: o["addr"], Group: "the kernel's SMB client", Lingers: true}
	// With no port given, the client falls back from 445 to 139.
	found := Transport{Queues: []Queue{q}, Lanes: []network.Lane{{Port: 445}, {Port: 139}}}
	if o.has("rdma") {
		return found, errors.New("SMB Direct bypasses the packet filter")
	}
	return found, nil
}

// smbLanes finds the other ports that the kernel calls on the server, since the mount table does not show its option.
func (t *Tracer) smbLanes(q Queue) (lanes []network.Lane, err error) {
	server, err := netip.ParseAddr(q.Name)
	if err != nil {
		return nil, err
	}
	found, err := t.kernelConnections()
	for _, c := range found {
		if c.Remote.Addr() == server.WithZone("") {
			lanes = union(lanes, []network.Lane{{Port: c.Remote.Port()}})
		}
	}
	return lanes, err
}

// failSMB only waits. The client's requests fail by themselves once its socket is gone, but it
// keeps the pages dirty until the kubelet's unmount, and does not say which mount has them.
func (h host) failSMB() error {
	if len(h.list(backingInfos, "cifs-*"))+len(h.list(backingInfos, "smb3-*")) > 0 {
		return errors.New("the node still has an SMB filesystem")
	}
	return nil
}
