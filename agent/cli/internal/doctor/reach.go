package doctor

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/picket-dev/picket/agent/internal/core"
	"github.com/picket-dev/picket/agent/internal/table"
)

func (l local) ports(ctx context.Context) []Finding {
	f := findings{check: Ports}
	l.own(&f)
	fix := openPort(l.config.GossipPort) + " Or bring those nodes back."
	if h := l.node.Hearing; h != nil && len(h.Unheard) > 0 {
		f.add(Failed, fix, "No heartbeat comes from %s, by UDP.", table.List(h.Unheard, core.MaxJury))
	}
	if !l.stored(&f) {
		return f.list
	}
	peers := map[string]string{}
	for name, address := range l.contacts.Peers {
		peers[string(name)] = address.String()
	}
	if down := unreachable(ctx, peers); len(down) > 0 {
		f.add(Failed, fix, "Cannot connect to %s, by TCP.", table.List(down, core.MaxJury))
	}
	if len(peers) == 0 && len(f.list) == 0 {
		f.add(Unknown, "Start agents here and on two more nodes.", "No peer is known to try.")
	}
	return f.or("It reaches its %s.", table.Count(len(peers), "peer"))
}

func (l local) api(ctx context.Context) []Finding {
	f := findings{check: API}
	if !l.stored(&f) {
		return f.list
	}
	servers := map[string]string{}
	for _, address := range l.contacts.APIServers {
		servers[address] = address
	}
	const fix = "Open the way from this node to each apiserver's own address."
	switch down := unreachable(ctx, servers); {
	case len(servers) == 0:
		f.add(Unknown, "Let the agent reach the API once, or set apiServers.", "No apiserver is known to try.")
	case len(down) == len(servers):
		f.add(Failed, fix, "Cannot connect to any apiserver: %s.", table.List(down, 3))
	case len(down) > 0:
		f.add(Warning, fix, "Cannot connect to %s.", table.List(down, 3))
	}
	return f.or("It reaches %s.", table.List(slices.Sorted(maps.Keys(servers)), 3))
}

// unreachable returns the names whose addresses take no TCP connection.
func unreachable(ctx context.Context, addresses map[string]string) (names []string) {
	var mu sync.Mutex
	var dials sync.WaitGroup
	for name, address := range addresses {
		dials.Go(func() {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
			if err == nil {
				_ = conn.Close() // Nothing was sent.
				return
			}
			mu.Lock()
			defer mu.Unlock()
			names = append(names, name)
		})
	}
	dials.Wait()
	slices.Sort(names)
	return names
}
