package lab

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/picket-dev/picket/test/internal/network"
)

// cutFromAPI lists the nodes that cannot reach the apiserver of their kubelet.
func (c *Cluster) cutFromAPI() []*Node {
	nodes := c.Nodes()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(nodes, func(n *Node) bool {
		server := n.apiServer().Name
		return !c.faults.Cut[network.Link{From: n.Name, To: server}] && !c.faults.Cut[network.Link{From: server, To: n.Name}]
	})
}

// reconnect resets the node's connections to its apiserver. After a cut, TCP's
// back-off would keep them silent for about as long again. This only saves
// time, so a kernel that cannot reset sockets is no error.
func (n *Node) reconnect() {
	if n.Guest {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_, _ = n.Run(ctx, "ss", "--kill", "--tcp", "dst", n.apiServer().apiAddr())
		return
	}
	ns := n.net.Load()
	if ns == nil {
		return
	}
	_ = ns.Do(func() error {
		sockets, err := netlink.SocketDiagTCP(unix.AF_INET)
		for _, socket := range sockets {
			id := socket.ID
			if remote := (&net.TCPAddr{IP: id.Destination, Port: int(id.DestinationPort)}); remote.String() == n.apiServer().apiAddr() {
				_ = netlink.SocketDestroy(&net.TCPAddr{IP: id.Source, Port: int(id.SourcePort)}, remote)
			}
		}
		return err
	})
}
