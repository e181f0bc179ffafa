// Package transport finds out how a volume's writes leave the node, and can stop
// them: for a while with a seal, and for good by failing the queue behind it.
//
// [Tracer] reads sysfs and the mount table while the node is healthy. [Stop] and the
// lanes that it returns make the seal. [Fail] empties the queue, and succeeds only
// with proof. Each kind of storage has a file. docs/storage.md describes them.
package transport

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/picket-dev/picket/fence/internal/network"
	"github.com/picket-dev/picket/fence/internal/proc"
)

// Kind is a place in which writes can wait.
type Kind string

// The kinds of Queue.
const (
	ISCSI     Kind = "iSCSI"
	NVMe      Kind = "NVMe/TCP"
	NBD       Kind = "NBD"
	RBD       Kind = "RBD"
	Multipath Kind = "multipath"
	NFS       Kind = "NFS"
	CephFS    Kind = "CephFS"
	SMB       Kind = "SMB"
	FUSE      Kind = "FUSE"
)

// Queue is one device or filesystem that holds writes for a server.
type Queue struct {
	Kind Kind `json:"kind"`
	// Object exists for as long as the queue does.
	Object object `json:"object"`
	// Name is what the kind's own code needs to address it.
	Name string `json:"name,omitempty"`
	// Group is set where failing the queue fails all others of that group.
	Group string `json:"group,omitempty"`
	// Lingers means that it is proven empty only once the kubelet or an operator has acted.
	Lingers bool `json:"lingers,omitempty"`
}

// Transport is every way by which one volume's writes leave the node. The zero
// value has none, as a filesystem in memory or a device that has vanished.
type Transport struct {
	// Direct means that no packet filter reaches it: a local, cloud or Fibre Channel disk.
	Direct bool `json:"direct,omitempty"`
	// Queues are in the order in which they must be failed.
	Queues []Queue        `json:"queues,omitempty"`
	Lanes  []network.Lane `json:"lanes,omitempty"`
	// Clients are the processes that speak to the server, and Ports those that they have called.
	Clients []proc.Process `json:"clients,omitempty"`
	Ports   []uint16       `json:"ports,omitempty"`
	// Cgroups are those of their sockets, by ID.
	Cgroups []uint64 `json:"cgroups,omitempty"`
	// Owns lists the FUSE filesystems that show nothing but the volume's image. They
	// are part of the volume, and not the host's, wherever they are mounted.
	Owns []Device `json:"owns,omitempty"`

	// image is set for a loop device on a FUSE filesystem that the host has mounted.
	image image
	// managed means that a server on this node is allowed. See longhornTargets.
	managed bool
}

// Sealable reports whether the volume's writes leave through the node's network stack.
func (t Transport) Sealable() bool { return len(t.Queues) > 0 }

// Lingers reports whether a seal would have to stay until the kubelet or an operator has acted.
func (t Transport) Lingers() bool {
	return slices.ContainsFunc(t.Queues, func(q Queue) bool { return q.Lingers })
}

// Recovers reports whether the same mount works again after [Fail].
func (t Transport) Recovers() bool {
	return !slices.ContainsFunc(t.Queues, func(q Queue) bool { return q.Kind != NFS })
}

// Fails names what [Fail] ends. Volumes that have a name in common fail together.
func (t Transport) Fails() (names []string) {
	for _, q := range t.Queues {
		names = append(names, cmp.Or(q.Group, q.Object.Path))
	}
	for _, client := range t.Clients {
		names = append(names, fmt.Sprint("process ", client.PID))
	}
	return union(nil, names)
}

// Stalls names what a seal holds up. Volumes that have a name in common are sealed together.
func (t Transport) Stalls() []string {
	names := t.Fails()
	for _, lane := range t.Lanes {
		if lane.From == 0 {
			names = append(names, fmt.Sprint(lane.To, " port ", lane.Port))
		}
	}
	return union(nil, names)
}

// With returns a transport that has every way of both.
func (t Transport) With(other Transport) Transport {
	return Transport{
		Direct: t.Direct || other.Direct, managed: t.managed || other.managed, image: cmp.Or(t.image, other.image),
		Queues: union(t.Queues, other.Queues), Lanes: union(t.Lanes, other.Lanes),
		Clients: union(t.Clients, other.Clients), Ports: union(t.Ports, other.Ports), Owns: union(t.Owns, other.Owns),
		Cgroups: union(t.Cgroups, other.Cgroups),
	}
}

// Equal reports whether two transports have the same ways, in the same order.
func (t Transport) Equal(other Transport) bool {
	return t.Direct == other.Direct && slices.Equal(t.Queues, other.Queues) && slices.Equal(t.Lanes, other.Lanes) &&
		slices.Equal(t.Clients, other.Clients) && slices.Equal(t.Ports, other.Ports) && slices.Equal(t.Owns, other.Owns) &&
		slices.Equal(t.Cgroups, other.Cgroups)
}

// union keeps the order, and changes neither argument.
func union[T comparable](first, second []T) []T {
	all := slices.Clip(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
