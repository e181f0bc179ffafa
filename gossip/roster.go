package gossip

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// maxKnockPause bounds how long a healed partition goes unnoticed.
	maxKnockPause = 2 * time.Second
	// knocksPerTick bounds the traffic when many members are missing. One answer merges two islands.
	knocksPerTick = 8
	// forgetAfter is how long an address is tried once it is missing, and Seeds omits it too.
	forgetAfter = time.Hour
	maxMissing  = 4096
)

// Member is a node of the mesh.
type Member struct {
	Name, Zone string
	Addr       netip.AddrPort
}

// roster holds the living members, and the addresses at which one is missing. It copies what
// memberlist tells it, because memberlist changes its own nodes under a lock that is not exported.
type roster struct {
	self    Member
	changed chan struct{}
	// missed is signalled when an address goes missing.
	missed chan struct{}

	mu      sync.Mutex
	members map[string]Member
	present map[netip.AddrPort]int // how many members have each address
	missing map[netip.AddrPort]*absence
}

type absence struct {
	wanted time.Time // when there was last a reason to expect a member here
	next   time.Time
	pause  time.Duration
}

func newRoster(self Member) *roster {
	return &roster{
		self: self, changed: make(chan struct{}, 1), missed: make(chan struct{}, 1),
		members: map[string]Member{}, present: map[netip.AddrPort]int{self.Addr: 1}, missing: map[netip.AddrPort]*absence{},
	}
}

func addrOf(n *memberlist.Node) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(n.Addr)
	return netip.AddrPortFrom(ip.Unmap(), n.Port)
}

func (r *roster) NotifyJoin(n *memberlist.Node)   { r.set(n, true) }
func (r *roster) NotifyUpdate(n *memberlist.Node) { r.set(n, true) }
func (r *roster) NotifyLeave(n *memberlist.Node)  { r.set(n, false) }

// NotifyConflict hears of a member's new address while its old one still counts as alive. memberlist
// discards that news, so the address is tried until the old one has died.
func (r *roster) NotifyConflict(_, other *memberlist.Node) {
	if other.Name != r.self.Name {
		r.heardOf(addrOf(other))
	}
}

func (r *roster) set(n *memberlist.Node, alive bool) {
	if n.Name == r.self.Name {
		return
	}
	zone, _ := decodeMeta(n.Meta) // a member whose zone is unreadable is still a member
	m := Member{Name: n.Name, Zone: zone, Addr: addrOf(n)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old, ok := r.members[m.Name]; ok {
		delete(r.members, m.Name)
		if r.present[old.Addr]--; r.present[old.Addr] == 0 {
			delete(r.present, old.Addr)
		}
	}
	if alive {
		r.members[m.Name] = m
		r.present[m.Addr]++
		delete(r.missing, m.Addr)
	} else {
		r.miss(m.Addr)
	}
	raise(r.changed)
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (r *roster) missesAny() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.missing) > 0
}

func (r *roster) list() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.members), func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
}

func (r *roster) lacks(addr netip.AddrPort) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.present[addr] == 0
}

// heardOf notes that a member should be at addr.
func (r *roster) heardOf(addr netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.miss(addr)
}

func (r *roster) miss(addr netip.AddrPort) {
	if a := r.missing[addr]; a != nil {
		a.wanted = time.Now()
	} else if r.present[addr] == 0 && reachable(addr) && len(r.missing) < maxMissing {
		r.missing[addr] = &absence{wanted: time.Now(), pause: joinTick}
		raise(r.missed)
	}
}

// seeded takes in an answer from Seeds. Only such an answer makes the roster forget an address, so a
// partition that also cuts off the source of seeds may last any time.
func (r *roster) seeded(seeds []netip.AddrPort) {
	if len(seeds) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, addr := range seeds {
		r.miss(canonical(addr))
	}
	maps.DeleteFunc(r.missing, func(_ netip.AddrPort, a *absence) bool { return time.Since(a.wanted) > forgetAfter })
}

// due returns the addresses to knock at now. Map order gives each its turn.
func (r *roster) due() []netip.AddrPort {
	r.mu.Lock()
	defer r.mu.Unlock()
	var out []netip.AddrPort
	now := time.Now()
	for addr, a := range r.missing {
		if a.next.After(now) {
			continue
		}
		a.next, a.pause = now.Add(a.pause), min(2*a.pause, maxKnockPause)
		if out = append(out, addr); len(out) == knocksPerTick {
			break
		}
	}
	return out
}

const (
	joinTick = 200 * time.Millisecond
	// maxJoins bounds the exchanges of the whole member list that run at once.
	maxJoins = 3

	seedTimeout       = 30 * time.Second
	maxSeedPause      = time.Minute
	maxSeedPauseAlone = 10 * time.Second
)

// joinLoop finds missing members, which memberlist gives up on after half a minute. It knocks with a
// datagram and joins only where that is answered, so dead addresses cost little and delay no other.
func (m *Mesh) joinLoop(ctx context.Context) {
	var tick <-chan time.Time // nil while nobody is missing
	joining := map[netip.AddrPort]bool{}
	done := make(chan netip.AddrPort, maxJoins)
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.roster.missed:
			if tick == nil {
				tick = time.After(joinTick)
			}
		case <-tick:
			m.knock()
			if tick = nil; m.roster.missesAny() {
				tick = time.After(joinTick)
			}
		case addr := <-done:
			delete(joining, addr)
		case e := <-m.knocks:
			switch {
			case e.kind == kindKnock:
				m.roster.heardOf(e.addr)
				_ = m.send(e.addr, kindAnswer, nil) // if it is lost, the peer knocks again
			case m.roster.lacks(e.addr) && !joining[e.addr] && len(joining) < maxJoins:
				joining[e.addr] = true
				go func() {
					// memberlist logs a failure, and the address stays missing.
					_, _ = m.list.Join([]string{e.addr.String()})
					done <- e.addr
				}()
			}
		}
	}
}

func (m *Mesh) knock() {
	for _, addr := range m.roster.due() {
		_ = m.send(addr, kindKnock, nil) // no route is one more way of being missing
	}
}

func (m *Mesh) seedLoop(ctx context.Context, seeds func(context.Context) []netip.AddrPort) {
	for pause := joinTick; ; {
		call, cancel := context.WithTimeout(ctx, seedTimeout)
		m.roster.seeded(seeds(call))
		cancel()
		m.knock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause + rand.N(pause/4)):
		}
		if pause = min(2*pause, maxSeedPause); len(m.Members()) == 0 {
			pause = min(pause, maxSeedPauseAlone)
		}
	}
}
