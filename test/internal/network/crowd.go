package network

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"
)

// KnowNeighbours gives a host the IPv4 neighbours of every slot for good. The kernel limits
// learnt neighbours for all namespaces together, by default to what 32 hosts need.
func (ns *Namespace) KnowNeighbours() error {
	return ns.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		for slot := FirstSlot; slot <= LastSlot && err == nil; slot++ {
			err = netlink.NeighSet(&netlink.Neigh{
				LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: IPv4.Addr(slot).AsSlice(), HardwareAddr: HardwareAddr(slot),
			})
		}
		return err
	})
}

// Traffic is an amount of IP packets.
type Traffic struct{ Packets, Bytes int64 }

// Count starts to count, from zero, what the hosts send each other that fits each nftables match.
func (s *Switch) Count(matches map[string]string) error {
	var counters, rules strings.Builder
	for name, match := range matches {
		fmt.Fprintf(&counters, "counter %s {}\n", name)
		fmt.Fprintf(&rules, "%s counter name %s\n", match, name)
	}
	_, err := s.runNft(fmt.Sprintf(`table bridge traffic
delete table bridge traffic
table bridge traffic {
%schain forward {
type filter hook forward priority -1; policy accept;
%s}
}
`, &counters, &rules), "-f", "-")
	return err
}

// Counted returns what has been counted so far.
func (s *Switch) Counted() (map[string]Traffic, error) {
	out, err := s.runNft("", "-j", "list", "counters", "table", "bridge", "traffic")
	if err != nil {
		return nil, err
	}
	var listing struct {
		Nftables []struct {
			Counter *struct {
				Name string
				Traffic
			}
		}
	}
	if err := json.Unmarshal(out, &listing); err != nil {
		return nil, fmt.Errorf("nft's counters: %w", err)
	}
	counted := map[string]Traffic{}
	for _, item := range listing.Nftables {
		if item.Counter != nil {
			counted[item.Counter.Name] = item.Counter.Traffic
		}
	}
	return counted, nil
}

func (s *Switch) runNft(input string, args ...string) (out []byte, err error) {
	err = s.Do(func() error {
		cmd := exec.Command(s.nft, args...)
		cmd.Stdin = strings.NewReader(input)
		if out, err = cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("nft: %w: %s", err, out)
		}
		return nil
	})
	return out, err
}
