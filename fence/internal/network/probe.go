package network

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MaxClients bounds the clients on other machines that wait to be reset, and so the memory.
	MaxClients = 16384
	// RoundTime is how long a round waits for answers. Linux answers each connection's
	// probes at most every 500 ms.
	RoundTime = 600 * time.Millisecond
	// backgroundRounds is how often Disconnect probes a client that does not answer.
	backgroundRounds = 5

	// probeBuffer keeps the probes that wait for a dead neighbour from holding up the
	// others, and holds a burst of answers. It is a limit, and not set aside.
	probeBuffer = 8 << 20
	// probeBurst is how many probes are sent before the answers so far are read.
	probeBurst = 64
)

// Client is the client's end of a TCP connection, as this node sees its packets before any NAT.
type Client struct {
	Addr    netip.AddrPort `json:"addr"`
	Dialled netip.AddrPort `json:"dialled"`
}

// Prober resets clients on other machines whose server is dead.
//
// A client accepts a RST only with the exact sequence number that it expects, which
// conntrack does not tell. But it answers any SYN on an open connection with an ACK of
// that number (RFC 5961). So the probe is a SYN+ACK from the address that the client
// dialled. A NAT on the way lets that through without checking its numbers, where it would
// take a bare ACK for invalid. It makes no flow on this node.
type Prober struct {
	// tap sees the answers before any NAT or firewall. v6 is -1 on a node without IPv6.
	tap, v4, v6 int
	flows       *socket
}

// NewProber opens the sockets. It sends and receives nothing yet.
func NewProber() (*Prober, error) {
	flows, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	open := func(family, kind, protocol, buffer int) (int, error) {
		fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
		if err != nil {
			return -1, err
		}
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, buffer, probeBuffer) // A smaller buffer only takes more rounds.
		return fd, nil
	}
	p := &Prober{flows: flows}
	var tapErr error
	p.tap, tapErr = open(unix.AF_PACKET, unix.SOCK_DGRAM, 0, unix.SO_RCVBUFFORCE)
	p.v4, err = open(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW, unix.SO_SNDBUFFORCE)
	p.v6, _ = open(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_RAW, unix.SO_SNDBUFFORCE)
	if err = cmp.Or(tapErr, err); err != nil {
		p.Close()
		return nil, fmt.Errorf("clients on other machines are not reset, which needs CAP_NET_RAW and AF_PACKET sockets: %w", err)
	}
	return p, nil
}

// Close closes the sockets.
func (p *Prober) Close() {
	p.flows.close()
	for _, fd := range []int{p.tap, p.v4, p.v6} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// Round probes each client once, and resets those that answer within RoundTime. It
// removes them from the set, and also those that turn out to need no reset.
// The clients' flows must have been deleted.
func (p *Prober) Round(waiting map[Client]bool) error {
	maps.DeleteFunc(waiting, func(c Client, _ bool) bool { return p.flows.redialled(c) })
	filter := answerFilter(waiting)
	err := unix.SetsockoptSockFprog(p.tap, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	if err == nil {
		err = unix.Bind(p.tap, &unix.SockaddrLinklayer{Protocol: native.Uint16(wire.AppendUint16(nil, unix.ETH_P_ALL))})
	}
	if err != nil {
		return fmt.Errorf("listen for clients' answers: %w", err)
	}
	sent := 0
	for c := range waiting {
		p.send(c, flagSYN|flagACK, rand.Uint32())
		if sent++; sent%probeBurst == 0 {
			p.answer(waiting)
		}
	}
	for end := time.Now().Add(RoundTime); len(waiting) > 0 && time.Now().Before(end); p.answer(waiting) {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(p.tap), Events: unix.POLLIN}}, int(max(0, time.Until(end).Milliseconds()))+1)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for clients' answers: %w", err)
		}
	}
	return nil
}

// answer handles the packets that have arrived, but no more than a few bursts' worth.
func (p *Prober) answer(waiting map[Client]bool) {
	var packet [headersLen]byte
	for range 4 * probeBurst {
		n, err := unix.Read(p.tap, packet[:])
		if err != nil {
			return
		}
		c, flags, ack := parseSegment(packet[:n])
		// After a RST or a SYN from the client, the old connection is gone already.
		if waiting[c] && flags&(flagSYN|flagRST|flagACK) == flagACK {
			p.send(c, flagRST, ack)
		}
		delete(waiting, c)
	}
}

// send treats a failure like a loss on the way: the network may well be down.
func (p *Prober) send(c Client, flags byte, seq uint32) {
	if to := c.Addr.Addr(); to.Is4() {
		_ = unix.Sendto(p.v4, segment(c, flags, seq), 0, &unix.SockaddrInet4{Addr: to.As4()})
	} else {
		_ = unix.Sendto(p.v6, segment(c, flags, seq), 0, &unix.SockaddrInet6{Addr: to.As16()})
	}
}

// inBackground counts the clients that resetSoon is working on, over all its calls.
var inBackground atomic.Int64

// resetSoon returns once the work has begun.
func resetSoon(clients []Client) error {
	if len(clients) == 0 {
		return nil
	}
	p, err := NewProber()
	if err != nil {
		return err
	}
	over := min(len(clients), int(inBackground.Add(int64(len(clients))))-MaxClients)
	if over > 0 {
		inBackground.Add(int64(-over))
		clients, err = clients[over:], TooManyClients(over)
	}
	waiting := make(map[Client]bool, len(clients))
	for _, c := range clients {
		waiting[c] = true
	}
	go func(count int) {
		defer inBackground.Add(int64(-count))
		defer p.Close()
		for round := 0; round < backgroundRounds && len(waiting) > 0; round++ {
			_ = p.Round(waiting) // The next round is the only remedy.
		}
	}(len(clients))
	return err
}

// TooManyClients is the error for clients that MaxClients leaves out.
func TooManyClients(count int) error {
	return fmt.Errorf("%d clients on other machines are not reset, because %d wait already", count, MaxClients)
}
