package transport

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/outside"
)

// CephDaemons is the kernel's traffic to any OSD or metadata server. A client names only its
// monitors, which take no writes, and learns of the others as it goes. The ports are Ceph's
// defaults for ms_bind_port_min and ms_bind_port_max. Ceph's daemons on this node are not touched.
var CephDaemons = network.Lane{Port: 6800, LastPort: 7568}

// MayCall returns the ports that the Clients have called, and for those of Ceph all that they may be sent on to.
func (t Transport) MayCall() []uint16 {
	const monitor, oldMonitor = 3300, 6789
	ports := slices.Clone(t.Ports)
	if slices.ContainsFunc(ports, func(p uint16) bool {
		return p == monitor || p == oldMonitor || p >= CephDaemons.Port && p <= CephDaemons.LastPort
	}) {
		for port := CephDaemons.Port; port <= CephDaemons.LastPort; port++ {
			ports = append(ports, port)
		}
	}
	return ports
}

func (t *Tracer) rbd(dir string) Transport {
	q := Queue{Kind: RBD, Object: t.host.object(dir), Name: t.host.read(dir, "device/client_addr"), Lingers: true}
	return Transport{Queues: []Queue{q}, Lanes: []network.Lane{CephDaemons}}
}

// failRBD can only unmap an idle device. RBD's requests never time out, and
// even a forced unmap waits for those under way.
func (h host) failRBD(q Queue) error {
	if !h.exists(q.Object) {
		return nil
	}
	if err := h.idle(q.Object.Path); err != nil {
		return err
	}
	return h.awaitRemoval(q.Object, func() error { return unmapRBD.Run(string(h), strings.TrimPrefix(path.Base(q.Object.Path), "rbd")) })
}

var unmapRBD = outside.Define("picket-unmap", func(hostRoot, id string) error {
	const bus = "/sys/bus/rbd"
	h, control := host(hostRoot), "remove_single_major"
	if !exists(h.path(bus, control)) {
		control = "remove"
	}
	return h.write(id+" force", bus, control)
})

func cephFS() Transport {
	return Transport{Queues: []Queue{{Kind: CephFS, Group: "the kernel's CephFS clients", Lingers: true}}, Lanes: []network.Lane{CephDaemons}}
}

// failCephFS forces the mount, which aborts its writes and refuses all later ones, so that the
// kubelet can unmount it. Only that unmount drops the messages that wait for a metadata
// server, and the kernel does not say which client was whose.
func (h host) failCephFS(pin *Pin) error {
	if pin.held() {
		if err := pin.force(); err != nil {
			return err
		}
		pin.Close()
	}
	if len(h.list(backingInfos, "ceph-*")) > 0 {
		return errors.New("the node still has a CephFS filesystem")
	}
	return nil
}
