package fence

import (
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// virtualIP is an address that a host-network pod has added to the link which leads to a spared pod.
type virtualIP struct {
	*node
	owner, standby *pod
	peer           wired
	addr           *netlink.Addr
}

func (n *node) virtualIP() virtualIP {
	v := virtualIP{node: n, owner: n.pod(), standby: n.pod(), addr: &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP("10.9.1.100").To4())}}
	v.peer = v.standby.wire(1)
	v.owner.writer()
	// The kernel's stamps are too coarse to order events that are closer than this.
	time.Sleep(120 * time.Millisecond)
	v.addTo(&netlink.Handle{}, "pod1")
	return v
}

func (v virtualIP) addTo(h *netlink.Handle, name string) {
	link, err := h.LinkByName(name)
	must(v, err)
	must(v, h.AddrAdd(link, v.addr))
}

func (v virtualIP) onHost() bool {
	list, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	must(v, err)
	return slices.ContainsFunc(list, v.addr.Equal)
}

func (v virtualIP) watched() bool {
	names, err := filepath.Glob(v.cfg.RunDir + "/addresses-*.json")
	must(v, err)
	return len(names) > 0
}

func (v virtualIP) order(serial uint64, action Action) Order {
	return Order{Serial: serial, Pods: map[PodUID]Action{v.owner.uid: action}}
}

func TestALaterProcessYieldsAKilledPodsAddress(t *testing.T) {
	v := newNode(t).virtualIP()
	guard := v.fence()
	v.enforce(guard, v.order(1, Kill))
	must(t, guard.Close())
	v.enforce(v.fence(), v.order(2, Run))
	if time.Sleep(time.Second); !v.onHost() || !v.watched() {
		t.Fatalf("with no rival: on the host %v, watched %v", v.onHost(), v.watched())
	}
	v.addTo(v.peer.inside, "eth0")
	v.await("the host yields, and the watch ends", func() bool { return !v.onHost() && !v.watched() })
}

func TestAPausedPodsAddressIsWatchedUntilTheThaw(t *testing.T) {
	v := newNode(t).virtualIP()
	f := v.fence()
	v.enforce(f, v.order(1, Pause))
	v.await("the address is watched", v.watched)
	v.enforce(f, v.order(2, Run))
	v.await("the watch ends", func() bool { return !v.watched() })
	v.addTo(v.peer.inside, "eth0")
	if time.Sleep(time.Second); !v.onHost() {
		t.Fatal("a running pod lost its address")
	}
	v.enforce(f, v.order(3, Pause))
	v.await("the host yields", func() bool { return !v.onHost() })
}

func TestAPodWithItsOwnNetworkMakesNoSuspect(t *testing.T) {
	v := newNode(t).virtualIP()
	f := v.fence()
	v.enforce(f, Order{Serial: 1, Pods: map[PodUID]Action{v.standby.uid: Pause}})
	if must(t, f.Close()); v.watched() {
		t.Error("an address is watched")
	}
}
