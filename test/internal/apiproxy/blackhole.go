package apiproxy

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
)

// Blackhole silences the connections that the chosen clients have open now, and
// returns how many. TCP still acknowledges their data, as a hung load balancer does.
func (p *Proxy) Blackhole(chosen func(client netip.Addr) bool) int {
	count := 0
	for key := range p.listener.conns.Range {
		if c := key.(*conn); chosen(clientOf(c.RemoteAddr().String())) {
			c.silent.Store(true)
			count++
		}
	}
	return count
}

// CloseBlackholed ends the silenced connections. They lost data, so they cannot resume.
func (p *Proxy) CloseBlackholed() {
	p.listener.closeWhere(func(c *conn) bool { return c.silent.Load() })
}

type listener struct {
	net.Listener
	conns sync.Map // of *conn
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, owner: l}
	l.conns.Store(c, nil)
	return c, nil
}

func (l *listener) closeWhere(chosen func(*conn) bool) {
	for key := range l.conns.Range {
		if c := key.(*conn); chosen(c) {
			_ = c.Close()
		}
	}
}

type conn struct {
	net.Conn
	owner  *listener
	silent atomic.Bool
}

func (c *conn) Read(b []byte) (int, error) {
	for {
		n, err := c.Conn.Read(b)
		if !c.silent.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *conn) Write(b []byte) (int, error) {
	if c.silent.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func (c *conn) Close() error {
	c.owner.conns.Delete(c)
	return c.Conn.Close()
}
