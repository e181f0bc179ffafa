package guard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"sync/atomic"

	"github.com/picket-dev/picket/fence"
)

// orders are those of a Post.
type orders struct {
	Current, OnExpiry fence.Order
	Lapse             Lapse `json:",omitzero"`
	// edition is that of the page they were read from; zero before any Post.
	edition uint64
}

// page stores orders. The agent writes the page that is not selected and then
// selects it in the state, so its death half-way loses nothing.
type page struct {
	edition   atomic.Uint64
	size, sum atomic.Uint32
	// data has room for about 3,000 pods in each order.
	data [256 << 10]byte
}

func (p *page) write(o orders, edition uint64) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	if len(data) > len(p.data) {
		return fmt.Errorf("the orders take %d bytes, and the guard's record has room for %d", len(data), len(p.data))
	}
	copy(p.data[:], data)
	p.size.Store(uint32(len(data)))
	p.sum.Store(crc32.ChecksumIEEE(data))
	p.edition.Store(edition)
	return nil
}

func (p *page) read() (orders, error) {
	o := orders{edition: p.edition.Load()}
	data := bytes.Clone(p.data[:min(p.size.Load(), uint32(len(p.data)))])
	if crc32.ChecksumIEEE(data) != p.sum.Load() {
		return o, errors.New("its orders fail their checksum")
	}
	if err := json.Unmarshal(data, &o); err != nil {
		return o, fmt.Errorf("its orders cannot be read: %w", err)
	}
	return o, nil
}

// snapshot returns the state and brings o up to date with it. On an error, o
// keeps the last orders that could be read.
func (l *layout) snapshot(o *orders) (state, error) {
	for {
		s := l.load()
		p := &l.pages[s.page()]
		edition := p.edition.Load()
		next, err := *o, error(nil)
		if edition != o.edition {
			next, err = p.read()
		}
		if l.load() != s || p.edition.Load() != edition {
			continue
		}
		if err == nil {
			*o = next
		}
		return s, err
	}
}

// inForce returns the order that the node must be held in.
func (o *orders) inForce(s state) fence.Order {
	switch lapsed := o.Lapse.passed(); {
	case s.is(fired) && lapsed:
		// A pod that the fence spares may still depend on the link.
		order := o.OnExpiry
		order.Pods = maps.Clone(order.Pods)
		for uid, action := range order.Pods {
			order.Pods[uid] = max(action, o.Lapse.Order.Pods[uid])
		}
		return order
	case s.is(fired):
		return o.OnExpiry
	case lapsed:
		return o.Lapse.Order
	}
	return o.Current
}
