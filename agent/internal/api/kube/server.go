package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// redialEvery starts a fresh connection beside unanswered ones, so that the end of an outage is
	// noticed without waiting out the kernel's SYN back-off.
	redialEvery      = 400 * time.Millisecond
	connectTimeout   = 8 * time.Second
	handshakeTimeout = 20 * time.Second
	idleTimeout      = 90 * time.Second
)

// server is one address of the API, and the links to it.
type server struct {
	addr, scheme string
	tls          *tls.Config
	proxy        func(*http.Request) (*url.URL, error)
	pulse        *pulse

	mu      sync.Mutex
	links   []*link
	dialing *dialing
}

// dialing is one effort to connect, shared by all who wait for it. It outlives them, so that callers
// whose deadlines are shorter than a slow handshake still get a link in the end.
type dialing struct {
	waiters int
	done    chan struct{}
	err     error
}

// acquire returns a link that has room reserved for one request.
func (s *server) acquire(ctx context.Context) (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for dials := 0; ; dials++ {
		if l := s.reserve(); l != nil {
			return l, nil
		}
		if dials > 0 && len(s.links) == 0 {
			return nil, errors.New("connection closed right after the handshake")
		}
		if s.dialing == nil {
			s.dialing = &dialing{done: make(chan struct{})}
			go s.dial(s.dialing)
		}
		d := s.dialing
		d.waiters++
		s.mu.Unlock()
		var err error
		select {
		case <-d.done:
			err = d.err
		case <-ctx.Done():
			err = ctx.Err()
		}
		s.mu.Lock()
		d.waiters--
		if err != nil {
			return nil, err
		}
	}
}

// reserve takes the newest usable link, and drops those that are dead or that it makes redundant.
func (s *server) reserve() (chosen *link) {
	s.links = slices.DeleteFunc(s.links, func(l *link) bool {
		if chosen != nil && l.InFlight() == 0 {
			go func() { _ = l.Close() }() // closing writes to the peer, so it can block
			return true
		}
		if chosen == nil && !l.silent() && l.Reserve() == nil {
			chosen = l
			return false
		}
		return l.Err() != nil
	})
	return chosen
}

func (s *server) dial(d *dialing) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	type result struct {
		link *link
		err  error
	}
	results := make(chan result)
	var shaking atomic.Pointer[time.Time] // until when a handshake under way is left to itself
	pending := 0
	start := func() {
		pending++
		go func() {
			l, err := s.connect(ctx, func(rtt time.Duration) { shaking.Store(new(time.Now().Add(time.Second + 2*rtt))) })
			select {
			case results <- result{l, err}:
			case <-ctx.Done():
				if err == nil {
					_ = l.Close()
				}
			}
		}()
	}
	tick := time.NewTicker(redialEvery)
	defer tick.Stop()
	for start(); ; {
		select {
		case <-tick.C:
			s.mu.Lock()
			wanted := d.waiters > 0
			s.mu.Unlock()
			if until := shaking.Load(); wanted && (until == nil || time.Now().After(*until)) {
				start()
			}
		case r := <-results:
			pending--
			var netErr net.Error
			if errors.As(r.err, &netErr) && netErr.Timeout() && pending > 0 {
				continue
			}
			s.mu.Lock()
			if r.err == nil {
				s.links = slices.Insert(s.links, 0, r.link)
			}
			s.dialing, d.err = nil, r.err
			s.mu.Unlock()
			close(d.done)
			return
		}
	}
}

// connect makes one link, and calls connected between the TCP and the TLS handshake.
func (s *server) connect(ctx context.Context, connected func(rtt time.Duration)) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	l := &link{born: time.Now()}
	t := &http.Transport{
		Proxy:             s.proxy,
		TLSClientConfig:   s.tls.Clone(),
		ForceAttemptHTTP2: true,
		IdleConnTimeout:   idleTimeout,
		HTTP2:             &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: closeAfter},
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			connected(time.Since(l.born))
			return heardConn{conn, l, s.pulse}, nil
		},
	}
	var err error
	if l.ClientConn, err = t.NewClientConn(ctx, s.scheme, s.addr); err != nil {
		return nil, err
	}
	took := time.Since(l.born) // two round trips at least
	l.grace = max(pingGrace, took)
	l.heard.Store(int64(took))
	return l, nil
}

const (
	// pingAfter is the quiet after which HTTP/2 pings, so a living connection is never quiet for long.
	pingAfter = time.Second
	// pingGrace is the least time that a ping gets: enough for TCP to send it three times.
	pingGrace = time.Second
	// closeAfter is when an unanswered ping closes the connection.
	closeAfter = 15 * time.Second
	// secondLook lets a process that wakes from a stall read what has come meanwhile.
	secondLook = 50 * time.Millisecond
)

// link is one connection to an apiserver.
//
// A link that misses a ping is silent: it takes no requests, its watches move, and its requests are
// repeated on a new one. But it is not closed until much later, and counts again if it speaks. So a
// false alarm, from packet loss or a starved CPU, costs a handshake and never loses an answer that
// plain TCP would have delivered.
type link struct {
	*http.ClientConn
	born  time.Time
	grace time.Duration // for a ping's answer; longer on a path whose handshake was slow
	heard atomic.Int64  // when the last byte came, as a time.Duration since born
}

// untilSilent is how much longer the link may stay quiet.
func (l *link) untilSilent() time.Duration {
	return time.Duration(l.heard.Load()) + pingAfter + l.grace - time.Since(l.born)
}

func (l *link) silent() bool { return l.untilSilent() <= 0 }

// awaitSilence reports whether the link went silent before ctx ended. It wakes
// only when that could have happened.
func (l *link) awaitSilence(ctx context.Context) bool {
	timer := time.NewTimer(max(l.untilSilent(), secondLook))
	defer timer.Stop()
	for doubted := false; ; {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
		}
		left := l.untilSilent()
		if left <= 0 && doubted {
			return true
		}
		doubted = left <= 0
		timer.Reset(max(left, secondLook))
	}
}

// heardConn tells its link of every byte that arrives.
type heardConn struct {
	net.Conn
	link  *link
	pulse *pulse
}

func (c heardConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.link.heard.Store(int64(time.Since(c.link.born)))
		c.pulse.beat()
	}
	return n, err
}
