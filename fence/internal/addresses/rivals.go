package addresses

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// proxyWait is how long a machine that claims a suspect has to show that it is a proxy.
	proxyWait = 250 * time.Millisecond
	// ownProbes bounds how many of a link's own addresses are asked for with each suspect.
	ownProbes = 4
	// burst bounds the packets that are read between two looks at the clock.
	burst = 1024
)

// mac is an Ethernet address. It is zero for the sender of an IPv6 duplicate probe, which names none.
type mac [6]byte

func (m mac) String() string {
	if m == (mac{}) {
		return "unknown"
	}
	return net.HardwareAddr(m[:]).String()
}

// station is a machine on one of the host's links.
type station struct {
	link int
	mac  mac
}

// claim is a packet in which a station says that it has an address, or is about to.
type claim struct {
	station
	ip   netip.Addr
	kind claimKind
}

type claimKind int

const (
	answer claimKind = iota
	announcement
	duplicateProbe
	// onBehalf is an IPv6 advertisement without the Override flag, which is how a proxy sends it.
	onBehalf
)

// protocol is ARP or neighbour discovery.
type protocol interface {
	// open returns a socket that does not block, and that hears all links.
	open() (fd int, err error)
	// ask sends one question, on the target's link, that no machine takes for a claim of another address.
	ask(fd int, h host, target address, own []entry) error
	// read takes one packet. One that makes no claim gives the zero claim.
	read(fd int) (claim, error)
}

// prober asks who else has an address. Its zero value is ready for use.
type prober struct {
	sockets map[protocol]int
	// proxies have claimed one of the host's own addresses, so their claims prove nothing.
	proxies map[station]bool
}

func (p *prober) close() {
	for _, fd := range p.sockets {
		_ = unix.Close(fd)
	}
	*p = prober{}
}

// rivals probes for the suspects, and returns those that another machine claims. It listens for
// as long as pace, or until it is interrupted. After a claim it probes again and waits for proxyWait.
func (p *prober) rivals(h host, suspects []address, pace time.Duration, interrupted func() bool) (map[address]mac, error) {
	if p.sockets == nil {
		p.sockets, p.proxies = map[protocol]int{}, map[station]bool{}
	}
	// Without an address of the host's own beside it, a rival cannot be told from a proxy.
	asked := slices.DeleteFunc(slices.Clone(suspects), func(a address) bool { return len(h.own(a, suspects)) == 0 })
	type contest struct {
		suspect address
		by      station
	}
	// An answer counts once it is repeated. The link was then up for the questions
	// in between, which a proxy would have answered too.
	const enough = 2
	weights := map[contest]int{}
	hear := func(c claim) {
		if h.macs[c.mac] {
			return
		}
		for _, e := range h.entries {
			switch {
			case e.Link != c.link || e.ip() != c.ip:
			case !slices.Contains(suspects, e.address):
				p.proxies[c.station] = p.proxies[c.station] || c.kind != duplicateProbe
			case p.proxies[c.station], c.kind == onBehalf, !slices.Contains(asked, e.address):
			case c.kind == duplicateProbe && e.tentative():
				// This may be an echo of the host's own probe.
			case c.kind == answer:
				weights[contest{e.address, c.station}]++
			default:
				weights[contest{e.address, c.station}] += enough
			}
		}
	}
	err := p.probe(h, asked)
	if err := p.listen(pace, hear, func() bool { return len(weights) > 0 || interrupted() }); err != nil {
		return nil, err
	}
	if len(weights) == 0 {
		return nil, err
	}
	err = p.probe(h, asked)
	if err := p.listen(proxyWait, hear, func() bool { return false }); err != nil {
		return nil, err
	}
	rivals := map[address]mac{}
	for c, weight := range weights {
		if weight >= enough && !p.proxies[c.by] {
			rivals[c.suspect] = c.by.mac
		}
	}
	return rivals, err
}

// probe asks for some of each link's own addresses, and then for its suspects.
func (p *prober) probe(h host, suspects []address) (errs error) {
	asked := map[address]bool{}
	for _, suspect := range suspects {
		var via protocol = discovery{}
		if suspect.ip().Is4() {
			via = arp{}
		}
		if _, isOpen := p.sockets[via]; !isOpen {
			fd, err := via.open()
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("open a socket to probe for %v (needs CAP_NET_RAW): %w", suspect, err))
				continue
			}
			p.sockets[via] = fd
		}
		own := h.own(suspect, suspects)
		for _, e := range append(slices.Clone(own[:min(len(own), ownProbes)]), entry{address: suspect}) {
			if !asked[e.address] {
				// Sending fails in many ways while a link is down, and the next round tries again.
				asked[e.address] = via.ask(p.sockets[via], h, e.address, own) == nil
			}
		}
	}
	return errs
}

// listen reads once more after the time is up, so that a process which has stalled misses no proxy's answer.
func (p *prober) listen(length time.Duration, hear func(claim), done func() bool) error {
	var fds []unix.PollFd
	for _, fd := range p.sockets {
		fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for end := time.Now().Add(length); ; {
		left := time.Until(end)
		for via, fd := range p.sockets {
			for range burst {
				c, err := via.read(fd)
				if errors.Is(err, unix.EAGAIN) {
					break
				} else if err != nil {
					return fmt.Errorf("listen for rivals: %w", err)
				}
				hear(c)
			}
		}
		if left <= 0 || done() {
			return nil
		}
		if _, err := unix.Poll(fds, int(min(left, heldPace).Milliseconds())+1); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("listen for rivals: %w", err)
		}
	}
}
