package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/picket-dev/picket/test/internal/apiproxy"
	"github.com/picket-dev/picket/test/internal/host"
)

// APIFault says what happens to API requests: a delay, an error status or a lost reply.
type APIFault = apiproxy.Fault

// everyone is the key of the fault for clients that have none of their own.
const everyone = "*"

// SetAPIFault harms new requests from these nodes and their pods, or from all
// if none is given, at every apiserver. Open watches carry on.
func (c *Cluster) SetAPIFault(fault APIFault, from ...*Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiFaults == nil {
		c.apiFaults = map[string]APIFault{}
	}
	if len(from) == 0 {
		c.apiFaults[everyone] = fault
	}
	for _, n := range from {
		c.apiFaults[n.Name] = fault
	}
}

// BlackholeAPI silences the API connections that these nodes and their pods, or
// all if none is given, have open now, and returns how many. New ones work.
func (c *Cluster) BlackholeAPI(from ...*Node) (count int) {
	c.eachProxy(func(p *apiproxy.Proxy) {
		count += p.Blackhole(func(client netip.Addr) bool {
			return len(from) == 0 || slices.Contains(from, c.Node(c.nameOf(client)))
		})
	})
	return count
}

// ClearAPIFaults ends every API fault, and closes the black-holed connections.
func (c *Cluster) ClearAPIFaults() {
	c.mu.Lock()
	c.apiFaults = nil
	c.mu.Unlock()
	c.eachProxy((*apiproxy.Proxy).CloseBlackholed)
}

func (c *Cluster) eachProxy(f func(*apiproxy.Proxy)) {
	for _, n := range c.servers {
		n.mu.Lock()
		if n.proxy != nil {
			f(n.proxy)
		}
		n.mu.Unlock()
	}
}

func (c *Cluster) apiFaultFor(client netip.Addr) APIFault {
	name := c.nameOf(client)
	c.mu.Lock()
	defer c.mu.Unlock()
	if fault, ok := c.apiFaults[name]; ok {
		return fault
	}
	return c.apiFaults[everyone]
}

// openAPI puts the proxy on the host's address once the apiserver d is ready.
// Until then connections are refused.
func (n *Node) openAPI(d *host.Daemon) {
	for ; d.Running(); time.Sleep(200 * time.Millisecond) {
		if _, err := n.get(context.Background(), "https://"+localAPI+"/readyz"); err == nil && n.startProxy(d) {
			return
		}
	}
}

func (n *Node) startProxy(d *host.Daemon) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	ns := n.net.Load()
	if ns == nil || !d.Running() {
		return false
	}
	l, err := ns.Listen(n.apiAddr())
	if err != nil {
		return false
	}
	c := n.cluster
	n.proxy = apiproxy.Serve(l, apiproxy.Config{Certificate: c.creds.cert, Upstream: n.transport(), UpstreamHost: localAPI, Fault: c.apiFaultFor})
	n.apiReady.Store(true)
	c.chooseServer()
	return true
}

// closeAPI needs n.mu.
func (n *Node) closeAPI() {
	if n.proxy != nil {
		n.proxy.Close()
		n.proxy = nil
	}
	n.apiReady.Store(false)
	n.cluster.chooseServer()
}

func (n *Node) transport() *http.Transport {
	return &http.Transport{DialContext: n.dial, TLSClientConfig: n.cluster.creds.clientTLS(), ForceAttemptHTTP2: true, DisableCompression: true}
}

// get fetches a URL from inside the host.
func (n *Node) get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	req.Close = true
	resp, err := (&http.Client{Transport: n.transport(), Timeout: 5 * time.Second}).Do(req)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(resp.Body)
	if err := errors.Join(err, resp.Body.Close()); err != nil {
		return "", err
	}
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s on %s: %s", url, n.Name, resp.Status)
	}
	return string(body), nil
}

// EtcdLeader waits until exactly one server says that it leads etcd, and returns it.
func (c *Cluster) EtcdLeader(ctx context.Context) (*Node, error) {
	var leaders []*Node
	err := Until(ctx, "one etcd leader", func() error {
		leaders = nil
		for _, n := range c.servers {
			if metrics, _ := n.get(ctx, localEtcd+"/metrics"); strings.Contains(metrics, "\netcd_server_is_leader 1\n") {
				leaders = append(leaders, n)
			}
		}
		if len(leaders) != 1 {
			return fmt.Errorf("%d members lead", len(leaders))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return leaders[0], nil
}
