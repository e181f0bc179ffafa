package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/picket-dev/picket/test/internal/network"
)

// Cut silently drops all traffic between a and each of the others, their pods' included.
func (c *Cluster) Cut(a *Node, others ...*Node) error {
	return c.change(func(f *network.Faults) { setLinks(f, []*Node{a}, others, true) })
}

// CutOneWay drops what from sends to each of the others.
func (c *Cluster) CutOneWay(from *Node, to ...*Node) error {
	return c.change(func(f *network.Faults) {
		for _, n := range to {
			f.Cut[network.Link{From: from.Name, To: n.Name}] = true
		}
	})
}

// Heal restores both directions between a and each of the others.
func (c *Cluster) Heal(a *Node, others ...*Node) error {
	return c.change(func(f *network.Faults) { setLinks(f, []*Node{a}, others, false) })
}

// Isolate cuts every link that these hosts now have, also those among them.
func (c *Cluster) Isolate(hosts ...*Node) error {
	all := c.Hosts()
	return c.change(func(f *network.Faults) { setLinks(f, hosts, all, true) })
}

// Partition cuts every link between two groups. A host in no group keeps all its links.
func (c *Cluster) Partition(groups ...[]*Node) error {
	return c.change(func(f *network.Faults) {
		for i, group := range groups {
			setLinks(f, group, slices.Concat(groups[i+1:]...), true)
		}
	})
}

// SetLoss drops that share of the packets on every link, at random.
func (c *Cluster) SetLoss(percent int) error {
	if percent < 0 || percent > 100 {
		return fmt.Errorf("a loss of %d%% is not between 0 and 100", percent)
	}
	return c.change(func(f *network.Faults) { f.LossPercent = percent })
}

// BlockPort drops TCP and UDP to a port on every link.
func (c *Cluster) BlockPort(port uint16) error {
	return c.change(func(f *network.Faults) { f.BlockedPorts = append(f.BlockedPorts, port) })
}

// HealAll ends every cut, loss and blocked port.
func (c *Cluster) HealAll() error {
	return c.change(func(f *network.Faults) { *f = network.Faults{} })
}

// Restore ends every fault, powers every host on, starts every stopped
// component, and waits until the cluster is ready. Kubelets that were cut off
// reconnect at once. After HealAll they take their own time.
func (c *Cluster) Restore(ctx context.Context) error {
	c.ClearAPIFaults()
	stalled := c.cutFromAPI()
	if err := c.HealAll(); err != nil {
		return err
	}
	for _, n := range stalled {
		n.reconnect()
	}
	if err := each(c.Hosts(), func(n *Node) (err error) {
		if !n.On() {
			return n.PowerOn(ctx)
		}
		for _, component := range n.components() {
			err = errors.Join(err, n.Start(component))
		}
		return err
	}); err != nil {
		return err
	}
	return c.WaitReady(ctx)
}

// change applies an edit to the switch in one transaction, or not at all.
func (c *Cluster) change(edit func(*network.Faults)) error {
	defer c.chooseServer()
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.faults
	next.Cut = map[network.Link]bool{}
	maps.Copy(next.Cut, c.faults.Cut)
	edit(&next)
	if err := c.net.Apply(next); err != nil {
		return err
	}
	c.faults = next
	return nil
}

func setLinks(f *network.Faults, left, right []*Node, cut bool) {
	for _, a := range left {
		for _, b := range right {
			for _, link := range []network.Link{{From: a.Name, To: b.Name}, {From: b.Name, To: a.Name}} {
				if cut && a != b {
					f.Cut[link] = true
				} else {
					delete(f.Cut, link)
				}
			}
		}
	}
}
