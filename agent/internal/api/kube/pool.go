package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const (
	// remember is how long an apiserver stays a candidate after it has left the EndpointSlice. One
	// that loses etcd drops out of it, and may yet be the first to come back.
	remember = time.Hour
	// maxStretch bounds how far a uniformly slow API can stretch patience.
	maxStretch = 5 * time.Second
	// leaveAfter is the least time for which a watch stays on its server.
	leaveAfter = 200 * time.Millisecond
)

// pool is the http.RoundTripper over all apiservers. It remembers which one works.
type pool struct {
	scheme   string
	tls      *tls.Config
	patience time.Duration
	log      *slog.Logger
	host     *server // the configured one, never forgotten
	pulse    pulse

	mu        sync.Mutex
	servers   []*server
	preferred *server
	moved     chan struct{}         // closed, and replaced, when preferred changes
	given     []string              // Options.Servers, which stay candidates for good
	vanished  map[*server]time.Time // since when the EndpointSlice has lacked each
	answered  time.Time             // the latest answer: only a working API ages a server out
	refusals  int                   // in a row
	slow      [2]time.Duration      // how long the last two winners took
}

func newPool(cfg *rest.Config, given []string, patience time.Duration, log *slog.Logger) (*pool, error) {
	u, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("apiserver address: %w", err)
	}
	tlsConfig, err := rest.TLSConfigFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("apiserver TLS settings: %w", err)
	}
	if tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	// Whatever address is dialled has to prove that it is the configured server.
	tlsConfig.ServerName = cmp.Or(tlsConfig.ServerName, u.Hostname())

	p := &pool{scheme: u.Scheme, tls: tlsConfig, patience: patience, log: log, given: slices.Clone(given), vanished: map[*server]time.Time{}, moved: make(chan struct{})}
	defaultPort := "443"
	if u.Scheme == "http" {
		defaultPort = "80"
	}
	p.host = p.add(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	if p.host.proxy = cfg.Proxy; cfg.Proxy == nil {
		p.host.proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	p.preferred = p.host
	for _, i := range rand.Perm(len(given)) { // spreads a cluster's agents over its apiservers
		host, port, _ := net.SplitHostPort(given[i])
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
			return nil, fmt.Errorf("apiserver address %q is not host:port", given[i])
		}
		p.preferred = p.add(given[i])
	}
	return p, nil
}

func (p *pool) add(addr string) *server {
	if i := slices.IndexFunc(p.servers, func(s *server) bool { return s.addr == addr }); i >= 0 {
		return p.servers[i]
	}
	s := &server{addr: addr, scheme: p.scheme, tls: p.tls, pulse: &p.pulse}
	p.servers = append(p.servers, s)
	return s
}

func (p *pool) discovered(addrs []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, addr := range addrs {
		delete(p.vanished, p.add(addr))
	}
	for _, s := range p.servers {
		if _, known := p.vanished[s]; !known && !slices.Contains(addrs, s.addr) {
			p.vanished[s] = time.Now()
		}
	}
}

func (p *pool) expired(s *server) bool {
	since, vanished := p.vanished[s]
	return vanished && s != p.preferred && p.answered.Sub(since) > remember
}

func (p *pool) addresses() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out []string
	for _, s := range p.servers {
		if s != p.host && !p.expired(s) {
			out = append(out, s.addr)
		}
	}
	slices.Sort(out)
	return out
}

// plan returns the servers in the order to try them, and how long to give the first on its own.
func (p *pool) plan() ([]*server, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	order := slices.Clone(p.servers)
	rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	i := slices.Index(order, p.preferred)
	order[0], order[i] = order[i], order[0]
	if len(order) > 1 && p.refusals%3 == 2 {
		// A refusal is an answer and is not repeated elsewhere, but it may be one server's alone.
		order[0], order[1] = order[1], order[0]
	}
	// Where asking the others has twice been no faster, it would only multiply the load.
	return order, max(p.patience, min(min(p.slow[0], p.slow[1])*5/4, maxStretch))
}

// record notes how long winner took to answer a request which went to first before any other.
// beaten means that first failed, or had kept silent for much longer.
func (p *pool) record(first, winner *server, outcome Outcome, took time.Duration, beaten bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answered = time.Now()
	p.slow = [2]time.Duration{took, p.slow[0]}

	// An answer to an old request must not undo a move made since.
	move := beaten && first == p.preferred
	if outcome == Refused {
		p.refusals++
	} else {
		move = move || p.refusals >= 2
		p.refusals = 0
	}
	if move && winner != p.preferred && slices.Contains(p.servers, winner) {
		p.log.Info("moved to another apiserver", "from", p.preferred.addr, "to", winner.addr)
		p.preferred = winner
		close(p.moved)
		p.moved = make(chan struct{})
	}
	p.servers = slices.DeleteFunc(p.servers, func(s *server) bool {
		forget := p.expired(s) && s != p.host && !slices.Contains(p.given, s.addr)
		if forget {
			delete(p.vanished, s)
		}
		return forget
	})
}

// awaitLeaving returns when s is not the preferred server, or when ctx ends. A
// watch that another server won first gets a moment to deliver what it has.
func (p *pool) awaitLeaving(ctx context.Context, s *server) {
	moment := time.After(leaveAfter)
	for moved := (<-chan struct{})(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-moment:
		case <-moved:
		}
		p.mu.Lock()
		left := p.preferred != s
		moved = p.moved
		p.mu.Unlock()
		if left {
			return
		}
	}
}

// Run keeps the list of apiservers current until ctx ends. It needs list and watch on the
// EndpointSlice default/kubernetes. Without Options.Direct it only waits.
func (c *Client) Run(ctx context.Context) {
	if !c.direct {
		<-ctx.Done()
		return
	}
	update := func(s *discoveryv1.EndpointSlice) { c.pool.discovered(addresses(s)) }
	c.EndpointSlices(metav1.NamespaceDefault).Mirror(ctx, metav1.ListOptions{FieldSelector: "metadata.name=kubernetes"}, Handler[discoveryv1.EndpointSlice]{
		Update: update, Replace: Each(update),
	})
}

// Servers returns the sorted addresses that are worth passing as Options.Servers to the next run.
func (c *Client) Servers() []string { return c.pool.addresses() }

func addresses(s *discoveryv1.EndpointSlice) []string {
	var out []string
	for _, p := range s.Ports {
		isAPI := len(s.Ports) == 1 || p.Name != nil && *p.Name == "https"
		if p.Port == nil || !isAPI {
			continue
		}
		for _, e := range s.Endpoints {
			for _, a := range e.Addresses {
				if ip, err := netip.ParseAddr(a); err == nil {
					out = append(out, netip.AddrPortFrom(ip, uint16(*p.Port)).String())
				}
			}
		}
	}
	return out
}
