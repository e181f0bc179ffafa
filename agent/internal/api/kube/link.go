package kube

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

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
	link *link
}

func (c heardConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.link.heard.Store(int64(time.Since(c.link.born)))
	}
	return n, err
}
