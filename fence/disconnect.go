package fence

import (
	"net/netip"

	"github.com/picket-dev/picket/fence/internal/network"
)

// Disconnect takes this node's clients off pods that have stopped elsewhere. It
// deletes the conntrack flows that lead to the addresses, through a Service or
// not, and resets the TCP socket of each, on the host or in one of its pods. Clients
// on other machines, which came through a NodePort or a load balancer, are reset in
// the background. It returns the number of flows. An empty list touches nothing.
func Disconnect(addrs []netip.Addr) (int, error) { return network.Disconnect(addrs, false) }

// DisconnectUnanswered repeats a [Disconnect], for clients that have dialled
// again since. A stopped pod answers nobody, so a flow that has seen a reply leads
// to the address's next holder, and stays, as does its socket.
func DisconnectUnanswered(addrs []netip.Addr) (int, error) { return network.Disconnect(addrs, true) }
