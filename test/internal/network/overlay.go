package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// OverlayDevice carries the traffic between the pods of different hosts, where there is an overlay.
const OverlayDevice = "vxlan0"

// AddOverlay has the host of the current namespace reach the other slots' pods over VXLAN, as flannel does.
func AddOverlay(slot Slot, families []Family) error {
	mac := func(s Slot) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 1, byte(s)} }
	tunnel := &netlink.Vxlan{
		LinkAttrs: netlink.LinkAttrs{Name: OverlayDevice, HardwareAddr: mac(slot), Flags: net.FlagUp, MTU: 1450},
		VxlanId:   1, Port: 8472, SrcAddr: IPv4.Addr(slot).AsSlice(),
	}
	if err := netlink.LinkAdd(tunnel); err != nil {
		return fmt.Errorf("add a VXLAN device: %w", err)
	}
	var errs []error
	for _, f := range families {
		// The last address of a host's pod range is its end of the tunnel.
		end := func(s Slot) netip.Addr {
			addr := f.PodRange(s).Addr().AsSlice()
			addr[len(addr)-1] = 254
			last, _ := netip.AddrFromSlice(addr)
			return last
		}
		errs = append(errs, netlink.AddrAdd(tunnel, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(end(slot), end(slot).BitLen()))}))
		for other := FirstSlot; other <= LastSlot; other++ {
			if other == slot {
				continue
			}
			errs = append(errs,
				netlink.NeighSet(&netlink.Neigh{LinkIndex: tunnel.Index, State: netlink.NUD_PERMANENT, IP: end(other).AsSlice(), HardwareAddr: mac(other)}),
				netlink.NeighSet(&netlink.Neigh{
					LinkIndex: tunnel.Index, State: netlink.NUD_PERMANENT, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF,
					IP: IPv4.Addr(other).AsSlice(), HardwareAddr: mac(other),
				}),
				netlink.RouteReplace(&netlink.Route{LinkIndex: tunnel.Index, Dst: ipNet(f.PodRange(other)), Gw: end(other).AsSlice(), Flags: int(netlink.FLAG_ONLINK)}))
		}
	}
	return errors.Join(errs...)
}
